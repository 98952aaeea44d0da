"""The folder that `run` left in each format must open, whole, in every later release. They are never made again.

Format 1 is on a CSV that names two activities. Format 2 is on classes of a user's own, and has a feature cache.
"""

import json
import shutil
from pathlib import Path

import pytest

import road_aar
from road_aar.scoring.scores import read_scores

ARCHIVES = Path(__file__).parent / "ensembles"
DATA = ["--data", "clips.csv", "--precision", "fp32"]


@pytest.fixture(params=sorted(ARCHIVES.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    """The val scores and the metrics that the archive has."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return read_scores(Path("out/scores/val.npz")), json.loads(Path("out/metrics.json").read_text())


def test_the_ensemble_recognises_with_the_stored_scores_and_thresholds(stored):
    (scores, metrics), model = stored, road_aar.load("out", precision="fp32")
    assert (model.classes, model.thresholds) == (scores.classes, metrics["thresholds"])
    assert model.score(scores.ids[0]).timeline[0] == pytest.approx(scores.values[0], abs=1e-4)


@pytest.mark.parametrize("recipe", ["recipe.yaml", "out/fused.yaml"])
def test_the_run_goes_on_without_training(cli, stored, recipe):
    assert "Training" not in cli("run", recipe, *DATA, "--out", "out").err
    assert read_scores(Path("out/scores/val.npz")).values == pytest.approx(stored[0].values, abs=1e-4)
    assert json.loads(Path("out/metrics.json").read_text())["held_out"]
    assert not road_aar.fuse("out/fused.yaml", "out/runs", "clips.csv", "train").about["held_out"]


def test_the_stored_features_are_used(cli, tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVES / "format-2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in Path("features").rglob("*.safetensors")}
    assert "0 are still to compute" in cli("run", "recipe.yaml", *DATA, "--out", "again").err
    assert before == {path: path.stat().st_mtime_ns for path in Path("features").rglob("*.safetensors")}
