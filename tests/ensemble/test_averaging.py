import shutil

import numpy as np
import pytest
import torch
import yaml

from road_aar.data.datasets.taco import TacoDataset
from road_aar.models.saved import load_model
from road_aar.scoring.scores import read_scores
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.calibration import middle_windows
from tests.support import SMALL


def test_weights_are_the_mean_and_statistics_are_the_mean_networks(cli, trained, scenes, tmp_path):
    cli("average", trained, "--epochs", 1, 2, "--data", scenes, "--out", tmp_path / "mean.safetensors")
    mean = load_model(tmp_path / "mean.safetensors")
    first, second = (load_model(RunFolder(trained).model_file(epoch)) for epoch in (1, 2))
    for both, one, other in zip(mean.parameters(), first.parameters(), second.parameters(), strict=True):
        assert torch.allclose(both, (one + other) / 2, atol=1e-6)

    norm, seen = next(each for each in mean.modules() if isinstance(each, torch.nn.BatchNorm2d)), []
    norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    mean(torch.cat(list(middle_windows(TacoDataset(scenes).clips("train"), mean, ""))))
    values = torch.cat(seen).movedim(1, 0).flatten(1)
    assert norm.running_mean == pytest.approx(values.mean(1), abs=1e-4)
    assert norm.running_var == pytest.approx(values.var(1, correction=0), rel=1e-3)


def test_an_averaged_branch_still_shares_its_trunk(cli, finished, scenes, tmp_path):
    run = finished / "runs/tiny-vehicle_group-8"
    cli("average", run, "--data", scenes, "--epochs", 1, 2, "--out", tmp_path / "mean.safetensors")
    assert load_model(tmp_path / "mean.safetensors").trunk_key() == load_model(RunFolder(run).model_file(2)).trunk_key()


def test_a_recipe_averages_in_place_of_fusing_epochs(cli, trained, scenes, tmp_path):
    shutil.copytree(trained, tmp_path / "runs/tiny-standard-8")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(yaml.safe_dump({"backbones": {"tiny": {"config": "tiny", "average": True}}}))
    where = ["--data", scenes, "--split", "val", "--out"]
    cli("ensemble", recipe, "--runs", tmp_path / "runs", *where, tmp_path / "a.npz", *SMALL, "tiny.epochs=[1,2]")
    cli("average", trained, "--epochs", 1, 2, "--data", scenes, "--out", tmp_path / "mean.safetensors")
    cli("predict", tmp_path / "mean.safetensors", *where, tmp_path / "b.npz")
    assert np.array_equal(read_scores(tmp_path / "a.npz").values, read_scores(tmp_path / "b.npz").values)


def test_an_epoch_that_was_not_kept_is_named(refused, trained, scenes, tmp_path):
    assert "no epoch 7" in refused("average", trained, "--epochs", 2, 7, "--data", scenes, "--out", tmp_path / "m")
