import shutil

import pytest
import torch

from road_aar.ensemble import distillation
from road_aar.models.card import read_card
from road_aar.models.saved import load_model
from road_aar.storage.model_locations import resolve_model_file
from road_aar.training.video.batches import Batches
from tests.support import SMALL, ids_of

STUDENT = ["student.train.epochs=2", "student.train.teacher_views=2"]


def test_the_student_sees_the_views_that_the_teacher_scored(cli, trained, tmp_path, monkeypatch):
    cli("synth", "--out", tmp_path / "data", "--clips", 8, 1, 1, "--frames", 8, "--size", 32, 96)  # one window each
    (tmp_path / "one.yaml").write_text(f"backbones: {{teacher: {{saved: {trained}}}}}")
    streams = []
    monkeypatch.setattr(
        distillation, "train_group", lambda jobs, _, __, clips: streams.append(Batches(clips, jobs[0].config))
    )
    words = ["--runs", tmp_path / "runs", "--data", tmp_path / "data", "--precision", "fp32"]
    cli("distill", tmp_path / "one.yaml", *words, "--out", tmp_path / "student", *STUDENT, status=1)  # none is saved
    teacher = load_model(resolve_model_file(trained))
    for batch in streams[0].stream(range(6), torch.device("cpu")):
        assert batch.targets.teacher == pytest.approx(teacher(batch.frames).activities.sigmoid().detach(), abs=1e-5)


def test_the_student_is_an_ordinary_model_that_has_seen_no_val_clip(cli, finished, scenes, tmp_path):
    runs = shutil.copytree(finished / "runs", tmp_path / "runs")
    words = ["distill", "demo", "--runs", runs, "--data", scenes, "--out", tmp_path / "student", *SMALL, *STUDENT]
    assert "20 of the unlabelled clips" in cli(*words, "--unlabelled", scenes).err
    assert set(read_card(resolve_model_file(tmp_path / "student")).lineage.clips) == {
        *ids_of(scenes, "train"),
        *ids_of(scenes, "test"),
    }
    cli("predict", tmp_path / "student", "--data", scenes, "--split", "val", "--out", tmp_path / "s.npz")
    assert "trained already" in cli(*words, "--unlabelled", scenes).err
    assert "the teachers changed" in cli(*words, "--unlabelled", scenes, "weights={tiny/merged: 2}", status=1).err
