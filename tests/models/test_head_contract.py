"""Heads without slots, and a model that reads tracks, go through the whole pipeline unchanged."""

import json

import pytest
import torch
from torch import nn

from road_aar.plugins import Backbone, register
from road_aar.storage.run_folder import RunFolder
from tests.support import SMALL, folder_of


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


UNWEIGHTED = ["loss.positive_weight=1", "loss.auxiliary=0"]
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
def registered():
    register("backbone", "spots")(Tracks)


def test_they_train_fuse_recognize_and_export_beside_a_slot_model(cli, refused, scenes, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    out = tmp_path / "out"
    assert (
        "Feature cache" in cli("run", tmp_path / "recipe.yaml", "--data", scenes, "--out", out, *SMALL, *UNWEIGHTED).err
    )
    assert len(json.loads((out / "metrics.json").read_text())["members"]) == 4
    for name in ("pooled-standard-8", "tracks-standard-8"):
        first, second = RunFolder(out / "runs" / name).history()
        assert second["activity"] < first["activity"] and "ego" not in first
    assert len(json.loads(cli("recognize", out, folder_of(scenes, "val"), "--json").out)[0]["scores"]) == 64
    cli("export", out / "runs/pooled-standard-8", "--out", tmp_path / "pooled.pt2")
    assert torch.export.load(tmp_path / "pooled.pt2").module()(torch.zeros(2, 8, 32, 96, 3).byte()).shape == (2, 64)
    look = ["--threshold", 1, "--attention", tmp_path / "look.gif"]  # refused although there is nothing to draw
    assert "pooled has none" in refused("recognize", out / "runs/pooled-standard-8", folder_of(scenes, "val"), *look)
