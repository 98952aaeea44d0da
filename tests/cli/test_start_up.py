import subprocess
import sys

import pytest

from tests.support import SMALL


@pytest.mark.parametrize("name", ["--help", "check", "ensemble", "evaluate", "submit"])
def test_commands_that_run_no_model_do_not_import_torch(name, finished, scenes, tmp_path):
    where = ["--data", scenes, "--split", "val"]
    words = {
        "--help": [],
        "check": where[:2],
        "ensemble": ["demo", "--runs", finished / "runs", *where, "--out", tmp_path / "s.npz", *SMALL],
        "evaluate": [finished / "scores/val.npz", *where],
        "submit": [finished / "scores/val.npz", *where, "--out", tmp_path / "s.zip"],
    }[name]
    command = [sys.executable, "-X", "importtime", "-m", "road_aar", name, *map(str, words)]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "road_aar.cli.main" in imported
    assert "torch" not in imported
