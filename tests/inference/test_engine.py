import numpy as np
import pytest
import torch
from PIL import Image

import road_aar
from road_aar.data.datasets.taco import TacoDataset
from road_aar.data.readers import images
from road_aar.inference.engine import Engine
from road_aar.models.saved import load_model
from road_aar.models.video_model import Trunk
from road_aar.scoring.scores import read_scores
from road_aar.storage.model_locations import resolve_model_file
from tests.support import frames_of


def test_scores_are_the_mean_probability_of_all_windows(cli, trained, scenes, tmp_path):
    cli("predict", trained, "--data", scenes, "--split", "test", "--out", tmp_path / "s.npz", "--precision", "fp32")
    frames = torch.from_numpy(np.stack([Image.open(path) for path in frames_of(scenes, "test", 3)]))
    with torch.no_grad():
        logits = load_model(resolve_model_file(trained))(
            torch.stack([frames[start::2][:8] for start in range(4)])
        ).activities
    assert read_scores(tmp_path / "s.npz").values[3] == pytest.approx(logits.sigmoid().mean(0).numpy(), abs=1e-5)
    of_two = road_aar.predict(trained, scenes, "test", windows=2, precision="fp32")
    assert of_two.values[3] == pytest.approx(logits[1::2].sigmoid().mean(0).numpy(), abs=1e-5)


def test_many_models_decode_once_and_run_each_distinct_trunk_once(finished, scenes, monkeypatch):
    models = [load_model(resolve_model_file(run)) for run in sorted((finished / "runs").iterdir())]
    clips = TacoDataset(scenes).clips("val")[:1]
    alone = [next(Engine([model], "fp32").score(clips, "all", ""))[1][0] for model in models]
    decoded, passes = [], []
    read, forward = images.read_frame, Trunk.forward
    monkeypatch.setattr(images, "read_frame", lambda path, *how: decoded.append(path) or read(path, *how))
    monkeypatch.setattr(Trunk, "forward", lambda self, frames: passes.append(frames.shape[1]) or forward(self, frames))
    assert all(map(np.array_equal, next(Engine(models, "fp32").score(clips, "all", ""))[1], alone, strict=True))
    assert len(decoded) == len(set(decoded)) == 18
    assert sorted(passes) == sorted({model.config.input.frames for model in models})


def test_large_logits_keep_their_ranking_in_bfloat16(trained, scenes):
    model = load_model(resolve_model_file(trained))
    model.head.slots.own_weights.data.zero_()
    model.head.slots.weight_parts.data.zero_()
    model.head.mass_gain.data.zero_()
    model.head.bias.data = torch.linspace(8, 12, 64)
    _, scores = next(Engine([model], "bf16").score(TacoDataset(scenes).clips("val")[:1], "middle", ""))
    assert (np.diff(scores[0][0]) > 0).all()
