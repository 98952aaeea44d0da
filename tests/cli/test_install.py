import os
import shutil
import subprocess
import sys

from tests.support import REPOSITORY, SMALL


def test_the_wheel_runs_the_pipeline_from_another_folder(scenes, tmp_path):
    source = shutil.copytree(
        REPOSITORY, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "out", "build", "*.egg-info")
    )
    python = [sys.executable, "-m"]
    subprocess.run([*python, "build", "--wheel", "--no-isolation", source], check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), tmp_path / "site", "zip")
    shutil.rmtree(source)
    here = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        "check": True,
        "capture_output": True,
    }
    found = subprocess.run([sys.executable, "-c", "import road_aar; print(road_aar.__file__)"], text=True, **here)
    assert found.stdout.startswith(str(tmp_path / "site"))
    subprocess.run([*python, "road_aar", "run", "demo", "--data", scenes, "--out", "out", *SMALL], **here)
    assert (tmp_path / "out/submission.zip").exists()
