"""The path that users take: X3D-M with a pretrained, frozen trunk."""

import shutil

import pytest
import torch
from torch import nn

from road_aar.models.saved import load_model
from road_aar.storage.model_locations import resolve_model_file
from road_aar.training.video.calibration import calibrate
from tests.support import SMALL_X3D


@pytest.fixture
def train(scenes, tmp_path):
    return lambda name, *more: [
        "train",
        "x3d_m",
        "--data",
        scenes,
        "--out",
        tmp_path / name,
        *SMALL_X3D,
        "input.frames=4",
        *more,
    ]


def test_only_the_tail_learns_and_branches_share_one_calibrated_trunk(cli, train, kinetics_file, tmp_path, monkeypatch):
    server = shutil.copytree(kinetics_file.parent, tmp_path / "server")
    monkeypatch.setattr("road_aar.models.backbones.x3d.MODEL_ZOO", server.as_uri())
    assert "Downloading" in cli(*train("a", "train.epochs=2", "train.keep_every=1")).err
    shutil.rmtree(server)
    cli(*train("b", "model.branch=pedestrian_group", "train.seed=1"))
    models = [load_model(path) for path in sorted(tmp_path.glob("[ab]/epoch-*.safetensors"))]
    assert len(models) == 3
    assert len({model.trunk_key() for model in models}) == len(list(tmp_path.glob("trunk-*"))) == 1

    published = torch.load(kinetics_file)["model_state"]
    for key, value in models[0].backbone.stages.named_parameters():
        assert torch.equal(value, published[f"blocks.{key}"]) == (key[0] in "012"), key
    assert not torch.equal(models[0].backbone.stages[0].norm.running_var, published["blocks.0.norm.running_var"])


def test_drifting_statistics_are_a_setting(cli, train, kinetics_file, tmp_path):
    cli(*train("a", "model.trunk=drifting", "train.epochs=2", "train.keep_every=1", f"model.weights={kinetics_file}"))
    first, second = (load_model(path).backbone.stages[0] for path in sorted(tmp_path.glob("a/epoch-*.safetensors")))
    assert torch.equal(first.norm.weight, second.norm.weight)
    assert not torch.equal(first.norm.running_mean, second.norm.running_mean)


def test_weights_that_cannot_be_had_are_an_error_and_the_fix_works(cli, refused, train, kinetics_file, tmp_path):
    assert "model.weights=FILE" in refused(*train("a"))
    cli(*train("a", f"model.weights={kinetics_file}"))
    assert resolve_model_file(tmp_path / "a").exists()


@pytest.mark.parametrize("value", [None, torch.zeros(3)])
def test_a_missing_or_misshapen_key_is_named(refused, train, kinetics_file, tmp_path, value):
    content = torch.load(kinetics_file)
    content["model_state"]["blocks.2.res_blocks.1.branch2.conv_b.weight"] = value
    torch.save(content, tmp_path / "w.pyth")
    assert "blocks.2.res_blocks.1.branch2.conv_b.weight" in refused(*train("a", f"model.weights={tmp_path / 'w.pyth'}"))


def test_a_half_downloaded_file_is_named(refused, train, kinetics_file, tmp_path):
    (tmp_path / "w.pyth").write_bytes(kinetics_file.read_bytes()[:100_000])
    assert "w.pyth is damaged or cut short" in refused(*train("a", f"model.weights={tmp_path / 'w.pyth'}"))


def test_calibration_counts_the_variance_between_clips():
    torch.manual_seed(0)
    clips = torch.randn(6, 1, 2, 3, 4, 4) + torch.arange(6.0).view(6, 1, 1, 1, 1, 1)
    norm = nn.BatchNorm3d(2)
    calibrate(norm, clips)
    values = clips.movedim(2, 0).flatten(1)
    torch.testing.assert_close(norm.running_mean, values.mean(1))
    torch.testing.assert_close(norm.running_var, values.var(1, correction=0))
