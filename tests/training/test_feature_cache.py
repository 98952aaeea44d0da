import shutil

import pytest
import torch

import road_aar
from road_aar.models.video_model import Trunk
from road_aar.storage.run_folder import RunFolder
from road_aar.training.state import read_state
from tests.support import SMALL, SMALL_X3D, frames_of, weights_digest, weights_of


@pytest.fixture
def trunk_windows(monkeypatch):
    """How many windows went through a trunk in each of its passes."""
    counts, forward = [], Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda self, frames: counts.append(len(frames)) or forward(self, frames))
    return counts


@pytest.fixture
def train(small_vjepa2, scenes, tmp_path):
    settings = [f"model.backbone=hf:{small_vjepa2}", f"cache.folder={tmp_path / 'cache'}", "head.width=32", *SMALL]
    return lambda name, *more, data=scenes: [
        "train",
        "vjepa2_l",
        "--data",
        data,
        "--out",
        tmp_path / name,
        *settings,
        *more,
    ]


@pytest.mark.parametrize(
    "settings",
    [
        ["augment.flip=0", "train.windows=null"],
        ["augment.flip=0.5"],
        ["augment.cutout=0.5", "augment.epochs=1"],
        ["model.train_blocks=1", "--precision", "bf16"],
    ],
    ids=["nothing augmented", "flipped", "Cutout in the first epoch", "a tail, in bfloat16"],
)
def test_the_cache_does_not_change_the_weights(cli, train, tmp_path, settings):
    precision = [] if "--precision" in settings else ["--precision", "fp32"]
    cli(*train("cached", *settings, *precision))
    cli(*train("plain", "cache.features=false", *settings, *precision))
    torch.testing.assert_close(weights_of(tmp_path / "cached"), weights_of(tmp_path / "plain"), atol=1e-5, rtol=0)
    cached, plain = (RunFolder(tmp_path / name).history()[-1] for name in ("cached", "plain"))
    assert cached == pytest.approx(plain, abs=1e-4)


def test_a_convolutional_trunk_is_cached_too(cli, scenes, kinetics_file, tmp_path):
    settings = [*SMALL_X3D, f"model.weights={kinetics_file}", "input.frames=4", "augment.cutout=0", "train.windows=1"]
    for cached in ("true", "false"):
        cli("train", "x3d_m", "--data", scenes, "--out", tmp_path / cached, *settings, f"cache.features={cached}")
    # This model scores all clips nearly alike, so rounding decides its mAP. The scores themselves are compared.
    cached, plain = (RunFolder(tmp_path / name).history()[0] | {"val_mAP": 0} for name in ("true", "false"))
    assert cached == pytest.approx(plain, rel=1e-3)
    cached, plain = (road_aar.predict(tmp_path / name, scenes, "val").values for name in ("true", "false"))
    assert cached == pytest.approx(plain, abs=0.02)


def test_other_heads_branches_seeds_and_copies_of_the_data_never_run_the_backbone(cli, train, data, trunk_windows):
    assert "59 windows" in cli(*train("first")).err  # 13 clips x 2 windows x 2 flips, and 7 val clips
    assert sum(trunk_windows) == 59
    trunk_windows.clear()
    cli(
        *train(
            "second",
            "train.seed=3",
            "model.branch=vehicle_single",
            "head.factorised_slots=false",
            "head.factorised_places=false",
            data=data,
        )
    )
    assert trunk_windows == []


def test_a_changed_clip_and_a_damaged_file_are_computed_again(cli, train, data, tmp_path, trunk_windows):
    cli(*train("first", "augment.flip=0", "train.windows=1"))
    first, second = sorted(tmp_path.glob("cache/*/*/*.safetensors"))[:2]
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(second.read_bytes()[:-9] + bytes(9))
    trunk_windows.clear()
    cli(*train("second", "augment.flip=0", "train.windows=1"))
    assert (sum(trunk_windows), weights_digest(tmp_path / "second")) == (2, weights_digest(tmp_path / "first"))
    shutil.copy(frames_of(data, "val")[0], frames_of(data, "train", 3)[5])
    trunk_windows.clear()
    cli(*train("third", "augment.flip=0", "train.windows=1", data=data))
    assert sum(trunk_windows) == 1


def test_a_cache_that_would_not_fit_is_refused_before_it_is_filled(refused, train, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    message = refused(*train("run", "--precision", "fp32"))
    assert f"needs {58 * 8 * 2 * 6 * 64 * 4 / 1e9:.3g} GB more" in message and "cache.folder=DIR" in message
    assert len(list(tmp_path.glob("cache/*/*/*.safetensors"))) == 1


def test_a_state_leaves_out_the_frozen_backbone_and_still_resumes_exactly(cli, train, tmp_path):
    for name, epochs in (("whole", 2), ("parts", 1), ("parts", 2)):
        cli(*train(name, "train.schedule=constant", f"train.epochs={epochs}"))
    assert weights_digest(tmp_path / "parts") == weights_digest(tmp_path / "whole")
    assert {name.partition(".")[0] for name in read_state(RunFolder(tmp_path / "parts"))["model"]} == {"neck", "head"}


def test_a_trunk_that_trains_is_not_cached(cli, scenes, tmp_path):
    messages = cli("train", "tiny", "--data", scenes, "--out", tmp_path, *SMALL, "cache.features=true").err
    assert "The feature cache is off" in messages
