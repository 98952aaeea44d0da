import json

import numpy as np
import pytest
import torch

import road_aar
from road_aar.data.datasets.taco import TacoDataset
from road_aar.inference import export
from tests.support import SMALL_X3D


def window(scenes, model, length):
    """Three clips' frames, and the product's scores for them."""
    frames = np.stack(
        [clip.source((32, 96)).read(range(length), (32, 96)) for clip in TacoDataset(scenes).clips("val")[:3]]
    )
    loaded = road_aar.load(model, precision="fp32")
    return frames, np.concatenate([loaded.score(each).timeline for each in frames]), loaded.classes


def test_onnx_runtime_gives_x3d_ms_scores(cli, kinetics_file, scenes, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = [*SMALL_X3D, f"model.weights={kinetics_file}", "model.branch=vehicle_group", "input.frames=4"]
    model = road_aar.train("x3d_m", scenes, tmp_path / "run", settings)
    cli("export", model, "--out", tmp_path / "m.onnx")
    frames, expected, classes = window(scenes, model, 4)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"frames": frames})[0] == pytest.approx(expected, abs=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classes


def test_an_exported_program_gives_the_scores(cli, trained, scenes, tmp_path):
    cli("export", trained, "--out", tmp_path / "m.pt2")
    frames, expected, classes = window(scenes, trained, 8)
    about = {"classes": ""}
    program = torch.export.load(tmp_path / "m.pt2", extra_files=about)
    assert program.module()(torch.from_numpy(frames)).numpy() == pytest.approx(expected, abs=1e-5)
    assert json.loads(about["classes"]) == classes


def test_an_export_that_differs_is_not_written(refused, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_write_program", lambda *_: lambda frames: np.full((1, 64), np.nan))
    assert "was not written" in refused("export", trained, "--out", tmp_path / "m.pt2")
    assert not list(tmp_path.iterdir())
