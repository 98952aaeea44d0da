"""Heads without slots, and a model that reads tracks, go through the whole pipeline unchanged."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from road_aar.models.backbones import BACKBONES
from road_aar.models.backbones.base import Backbone
from road_aar.models.build import HEADS
from road_aar.models.heads.base import Head, Losses, Prediction
from road_aar.storage.run_folder import RunFolder
from tests.support import SMALL, folder_of


class PooledHead(Head):
    """Takes features of any number of axes."""

    def __init__(self, config, channels):
        super().__init__(config, channels)
        self.output = nn.Linear(channels, len(config.labels.outputs))

    def forward(self, features):
        return Prediction(self.output(features.flatten(2).mean(2)).float())

    @property
    def loss_weights(self):
        return {"cross_entropy": 1.0}

    def losses(self, prediction, targets, columns, progress):
        terms = F.binary_cross_entropy_with_logits(prediction.activities, targets.activities.float(), reduction="none")
        labelled = targets.labelled[:, columns].float()
        return Losses((terms[:, columns] * labelled).sum()[None], labelled.sum()[None])

    def row_names(self):
        return {key: list(self.config.labels.outputs) for key in ("output.weight", "output.bias")}


class FollowColours(nn.Module):
    """In place of a detector and a tracker: where each colour is strongest. Gives (B, 3 tracks, T)."""

    def forward(self, video):
        return video.flatten(3).argmax(3) / video[0, 0, 0].numel()


class TrackEncoder(nn.Linear):
    def forward(self, tracks):
        return super().forward(tracks).mT


class Tracks(Backbone):
    channels, train_blocks, mean, std = 8, 0, (0, 0, 0), (1, 1, 1)

    def __init__(self, shape):
        super().__init__()
        self.stages, self.neck = nn.Sequential(FollowColours()), TrackEncoder(shape[0], self.channels)

    def published_weights(self):
        return None

    def load_published(self, path):
        pass


RECIPE = """
backbones:
  slots: {config: tiny}
  pooled: {config: tiny, set: {head: {kind: pooled}}, branches: [standard, vehicle_group]}
  tracks:
    config: tiny
    set:
      model: {backbone: spots, weights: pretrained}
      head: {kind: pooled}
      augment: {cutout: 0}
      cache: {features: true}
"""


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(HEADS, "pooled", PooledHead)
    monkeypatch.setitem(BACKBONES, "spots", Tracks)


def test_they_train_fuse_recognize_and_export_beside_a_slot_model(cli, refused, scenes, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    out = tmp_path / "out"
    assert "Feature cache" in cli("run", tmp_path / "recipe.yaml", "--data", scenes, "--out", out, *SMALL).err
    assert len(json.loads((out / "metrics.json").read_text())["members"]) == 4
    for name in ("pooled-standard-8", "tracks-standard-8"):
        first, second = RunFolder(out / "runs" / name).history()
        assert second["cross_entropy"] < first["cross_entropy"] and "ego" not in first
    assert len(json.loads(cli("recognize", out, folder_of(scenes, "val"), "--json").out)[0]["scores"]) == 64
    cli("export", out / "runs/pooled-standard-8", "--out", tmp_path / "pooled.pt2")
    assert torch.export.load(tmp_path / "pooled.pt2").module()(torch.zeros(2, 8, 32, 96, 3).byte()).shape == (2, 64)
    look = ["--threshold", 0, "--attention", tmp_path / "look.gif"]
    assert "pooled has none" in refused("recognize", out / "runs/pooled-standard-8", folder_of(scenes, "val"), *look)
