"""What a release stored must open, whole, in every later one. The archives are never made again.

Each has a dataset of PNG frames, a run folder that stopped after one epoch, its val scores, and a spiking model.
"""

import json
import shutil
from pathlib import Path

import pytest

from road_aar.models.card import read_card
from road_aar.scoring.scores import read_scores
from road_aar.storage.run_folder import RunFolder


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def test_the_model_gives_the_stored_scores(cli, stored):
    cli("predict", "run", "--data", "data", "--split", "val", "--out", "new.npz", "--precision", "fp32")
    old, new = read_scores(Path("val.npz")), read_scores(Path("new.npz"))
    assert new.table(old.ids, old.classes) == pytest.approx(old.values, abs=1e-4)
    card = read_card(Path("run/epoch-001.safetensors"))
    assert (card.thresholds, card.lineage.clips) == (stored["thresholds"], stored["clips"])


def test_the_scores_give_the_stored_map(cli, stored):
    result = json.loads(cli("evaluate", "val.npz", "--data", "data", "--split", "val", "--json").out)
    assert (result["mAP"], result["held_out"]) == (pytest.approx(stored["mAP"]), True)


def test_the_run_resumes(cli, stored):
    words = ["run/config.yaml", "--data", "data", "--out", "run", "train.epochs=2", "--precision", "fp32"]
    assert "Resuming" in cli("train", *words).err
    assert [row["loss"] for row in RunFolder(Path("run")).history()] == pytest.approx(stored["losses"], rel=1e-3)


def test_the_spiking_model_gives_the_stored_accuracy(cli, stored):
    pytest.importorskip("spikingjelly")
    result = json.loads(cli("events", "evaluate", "spiking.safetensors", "--data", "events", "--json").out)
    assert result["accuracy"] == stored["accuracy"]
