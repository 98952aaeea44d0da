"""An index of each format must open, whole, in every later release. The archives are never made again.

Each has a video, a small model, that model's index, an index with a track model's agents, and what `search` printed.
"""

import json
import shutil
from pathlib import Path

import pytest

import road_aar


@pytest.fixture(params=sorted(Path(__file__).parent.glob("indexes/*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("index", ["pixels", "agents"])
def test_a_search_gives_the_stored_hits(cli, stored, index):
    found = json.loads(cli("search", index, "--top", 3, "--threshold", 0.01, "--json").out)
    assert found == json.loads(Path(f"{index}.json").read_text()) and found[0]["activities"]


def test_a_scan_knows_the_model_and_the_moved_footage(stored):
    summary = road_aar.scan("model.safetensors", "fleet", "pixels", seconds=2)
    assert (summary.scored, summary.unchanged, summary.forgotten) == (0, 1, 1)
