"""`make gpu` runs these. Without CUDA they are skipped."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from road_aar.events.transforms import EventDrop, Geo, RandomErasing, ShapeAug
from road_aar.scoring.scores import read_scores
from road_aar.training.learner import Learner
from tests.support import SMALL, SMALL_X3D
from tools.generated import transformer_state
from tools.moving_objects import write_dataset

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def road_aar(*words, launcher=()):
    return subprocess.run([sys.executable, *launcher, "-m", "road_aar", *map(str, words)], check=True)


@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_x3d_trains_and_gives_the_cpus_scores(cli, scenes, kinetics_file, tmp_path, monkeypatch, precision):
    words = ["--data", scenes, "--precision", precision]
    assert (
        "on cuda"
        in cli("train", "x3d_m", *words, "--out", tmp_path / "run", *SMALL_X3D, f"model.weights={kinetics_file}").err
    )
    cli("predict", tmp_path / "run", *words, "--split", "test", "--out", tmp_path / "gpu.npz")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    road_aar(
        "predict",
        tmp_path / "run",
        "--data",
        scenes,
        "--precision",
        "fp32",
        "--split",
        "test",
        "--out",
        tmp_path / "cpu.npz",
    )
    gpu, cpu = (read_scores(tmp_path / f"{name}.npz").values for name in ("gpu", "cpu"))
    assert gpu == pytest.approx(cpu, abs=1e-4 if precision == "fp32" else 0.02)


@pytest.mark.parametrize("member", ["x3d-standard-16", "x3d-standard-32", "x3d-standard-64", "internvideo-standard-16"])
def test_the_papers_members_take_a_step_on_a_24_gb_card(cli, kinetics_file, tmp_path, monkeypatch, member):
    monkeypatch.setattr("road_aar.runtime.devices.memory_bytes", lambda device: 24e9)
    cli("synth", "--out", tmp_path / "data", "--clips", 8, 1, 1, "--size", 256, 768)
    torch.save(transformer_state("internvideo_b"), tmp_path / "vit.pth")
    weights = [f"x3d.model.weights={kinetics_file}", f"internvideo.model.weights={tmp_path / 'vit.pth'}"]
    torch.cuda.reset_peak_memory_stats()
    cli("run", "paper", "--data", tmp_path / "data", "--out", tmp_path, "--member", member, "train.epochs=1", *weights)
    assert (tmp_path / "runs" / member / "epoch-001.safetensors").exists()
    assert torch.cuda.max_memory_allocated() < 22e9


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is one GPU or none")
def test_two_gpus_run_a_recipe(scenes, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    road_aar("run", "demo", "--data", scenes, "--out", tmp_path, *SMALL, "train.checkpointing=true", launcher=launcher)
    assert len(read_scores(tmp_path / "scores/test.npz").ids) == 5


def test_augmentations_give_on_the_gpu_what_they_give_on_the_cpu():
    batch = torch.rand(4, 5, 2, 40, 60).round()
    for transform in (ShapeAug(), ShapeAug(polygons=True), Geo(), RandomErasing()):
        cpu, gpu = (transform(batch.to(device), np.random.default_rng(0)).cpu() for device in ("cpu", "cuda"))
        assert (cpu != gpu).float().mean() < 1e-3
    assert (EventDrop()(batch.cuda()).cpu() <= batch).all()


def test_the_detector_trains_and_scores(cli, tmp_path):
    pytest.importorskip("spikingjelly")
    data = write_dataset(tmp_path / "data", (1, 1, 1))
    assert "on cuda" in cli("events", "train", "gen1", "--data", data, "--out", tmp_path / "run", "train.epochs=1").err
    assert "AP50" in cli("events", "evaluate", tmp_path / "run", "--data", data).out


@pytest.mark.parametrize("config", ["x3d_m", "x3d_best"])
def test_a_training_step_never_waits_for_the_gpu(cli, scenes, kinetics_file, tmp_path, monkeypatch, recwarn, config):
    learn, steps = Learner.learn, []

    def learn_and_notice_waits(learner, batch):
        """From the end of the first step to the end of the third, with the batches between them."""
        learn(learner, batch)
        steps.append(batch.step)
        torch.cuda.set_sync_debug_mode("warn" if len(steps) < 3 else "default")

    monkeypatch.setattr(Learner, "learn", learn_and_notice_waits)
    settings = [f"model.weights={kinetics_file}", *(f"augment.{key}=1" for key in ("flip", "cutout", "shapes"))]
    settings.append("loss.auxiliary=1")
    try:
        cli("train", config, "--data", scenes, "--out", tmp_path / "run", *SMALL_X3D, "train.batch_size=3", *settings)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert steps[:3] == [0, 1, 2]
    assert not [f"{each.filename}:{each.lineno}" for each in recwarn if "called a synchronizing" in str(each.message)]
