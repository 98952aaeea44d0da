import shutil

import numpy as np
import pytest

from road_aar.ensemble import score_cache
from road_aar.inference.engine import Engine
from road_aar.scoring.scores import read_scores
from tests.support import SMALL, frames_of, ids_of


@pytest.fixture
def runs(finished, tmp_path):
    return shutil.copytree(finished / "runs", tmp_path / "runs")


@pytest.fixture
def ensemble(cli, runs, data, tmp_path, monkeypatch):
    """Gives the fused scores, and the number of models and the clips that were run."""
    score = Engine.score

    def run(*more):
        work = []

        def counted(self, clips, *arguments):
            work.append((self.count, [clip.id for clip in clips]))
            return score(self, clips, *arguments)

        monkeypatch.setattr(Engine, "score", counted)
        cli(
            "ensemble",
            "demo",
            "--runs",
            runs,
            "--data",
            data,
            "--split",
            "val",
            "--out",
            tmp_path / "s.npz",
            *SMALL,
            *more,
        )
        return read_scores(tmp_path / "s.npz").values, work

    return run


def test_changing_the_fusion_costs_no_forward_pass(ensemble, finished):
    same, work = ensemble()
    assert (work, same.tolist()) == ([], read_scores(finished / "scores/val.npz").values.tolist())
    other, work = ensemble("weights={tiny/merged: 3}", "tiny.lengths=[8]")
    assert work == []
    assert not np.array_equal(other, same)


def test_a_changed_clip_is_recomputed_alone(ensemble, data):
    before, _ = ensemble()
    shutil.copy(frames_of(data, "train")[0], frames_of(data, "val", 2)[8])
    after, work = ensemble()
    assert work == [(10, [ids_of(data, "val")[2]])]
    assert (after != before).any(1).tolist() == [False, False, True, False, False, False, False]


def test_a_changed_model_or_damaged_cache_is_recomputed_alone(ensemble, runs, data):
    shutil.copy(
        runs / "tiny-vehicle_group-8/epoch-001.safetensors", runs / "tiny-vehicle_group-8/epoch-002.safetensors"
    )
    next(runs.glob("tiny-standard-8/scores/*val*")).write_bytes(b"junk")
    assert ensemble()[1] == [(2, ids_of(data, "val"))]


def test_other_sampling_or_precision_is_recomputed(ensemble, data):
    everything = [(10, ids_of(data, "val"))]
    assert ensemble("windows=middle", "--precision", "bf16")[1] == everything
    assert ensemble("windows=middle")[1] == []
    assert ensemble("windows=middle", "--precision", "fp32")[1] == everything


def test_an_interrupted_prediction_keeps_the_clips_that_it_scored(ensemble, runs, data, monkeypatch):
    monkeypatch.setattr(score_cache, "_SAVE_SECONDS", 0)
    monkeypatch.setattr("road_aar.inference.engine.MAX_BLOCK", 2)
    frame = frames_of(data, "val", 5)[10]
    content = frame.read_bytes()
    frame.write_bytes(b"")
    with pytest.raises(AssertionError, match="is damaged"):
        ensemble("windows=middle")
    frame.write_bytes(content)
    assert ensemble("windows=middle")[1] == [(10, ids_of(data, "val")[4:])]


def test_an_untrained_member_is_named(refused, runs, data, tmp_path):
    shutil.rmtree(runs / "tiny-vehicle_group-8")
    message = refused(
        "ensemble", "demo", "--runs", runs, "--data", data, "--split", "val", "--out", tmp_path / "s.npz", *SMALL
    )
    assert "tiny-vehicle_group-8 has no model of epoch 2" in message
