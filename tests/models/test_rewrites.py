"""What was rewritten for speed computes what the plain operations do."""

import copy

import pytest
import torch
from torch import nn

from road_aar.config.loading import load_config
from road_aar.models.batch_norm_folding import fold_batch_norm
from road_aar.models.build import build_model
from road_aar.models.official import read_official
from road_aar.runtime.peak_memory import PeakMemory
from road_aar.scoring.scores import read_scores
from road_aar.training.video.calibration import calibrate
from tests.support import ids_of
from tools import baseline


@pytest.mark.parametrize(
    ("name", "left"), [("x3d_m", 0), ("tiny", 1), ("timm:resnet18", 0), ("timm:test_efficientnet", None)]
)
def test_folding_removes_batch_norm_and_keeps_the_function(name, left):
    torch.manual_seed(0)
    model = build_model(load_config("tiny", [f"model.backbone={name}", "input.size=[32,96]"])).eval()
    for norm in (module for module in model.modules() if hasattr(module, "running_var")):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.3, 0.9)
    whole, frames = nn.Sequential(model.trunk, model.tail), torch.randint(256, (2, 8, 32, 96, 3), dtype=torch.uint8)
    before = whole(frames)
    lean = fold_batch_norm(whole, model.backbone)
    torch.testing.assert_close(lean(frames), before, atol=1e-4, rtol=1e-4)
    assert torch.equal(whole(frames), before)
    assert left is None or sum(hasattr(module, "running_var") for module in lean.modules()) == left


@pytest.fixture(scope="module")
def plain(scenes, kinetics_file, tmp_path_factory):
    """The plain model, with statistics that suit the scenes, and its file."""
    torch.manual_seed(0)
    model = baseline.PlainModel(kinetics_file, (16, 1, 3))
    clips = [baseline.read_window(baseline.clip_windows(scenes, each)[0], 1) for each in ids_of(scenes, "train")]
    calibrate(model, [torch.stack(clips)])
    path = tmp_path_factory.mktemp("plain") / "plain.pth"
    torch.save(model.state_dict(), path)
    return model, path


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.02)])
def test_predict_gives_the_plain_models_scores(cli, plain, scenes, tmp_path, precision, tolerance, request):
    if precision == "bf16":  # a CPU that only emulates bfloat16 takes long to time its kernels
        request.getfixturevalue("default_kernels")
    model, path = plain
    cli("import-checkpoint", path, "--out", tmp_path / "m.safetensors")
    where = ["--data", scenes, "--split", "test", "--out", tmp_path / "s.npz"]
    cli("predict", tmp_path / "m.safetensors", *where, "--precision", precision)
    expected = []
    for clip_id in ids_of(scenes, "test"):
        video = torch.stack([baseline.read_window(files, 1) for files in baseline.clip_windows(scenes, clip_id)])
        expected.append(model(video)[0].detach().sigmoid().mean(0))
    assert torch.stack(expected).std(0).mean() > 1e-3
    assert read_scores(tmp_path / "s.npz").values == pytest.approx(torch.stack(expected).numpy(), abs=tolerance)


def test_the_tail_gets_the_plain_models_gradients(plain):
    theirs, ours = copy.deepcopy(plain[0]).double(), read_official(plain[1]).double()
    frames = torch.randint(256, (2, 16, 32, 96, 3), dtype=torch.uint8)
    video = (frames.double().movedim(-1, 1) / 255 - 0.45) / 0.225
    for stages, features in ((theirs.resnet, nn.Sequential(*theirs.resnet)), (ours.backbone.stages, ours.tail)):
        stages[3:].train()
        result = features(video if stages is theirs.resnet else ours.trunk(frames))
        result.square().mean().backward()
    gradients = ([each.grad for each in stages[3:].parameters()] for stages in (ours.backbone.stages, theirs.resnet))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_peak_memory_counts_what_is_held_at_one_time():
    with PeakMemory() as memory:
        first = torch.zeros(1000)
        for _ in range(3):
            (first + 1).view(10, 100).relu_()
    assert (memory.peak, memory.held) == (8000, 4000)
