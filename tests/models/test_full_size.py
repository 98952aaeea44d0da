"""The paper's real sizes."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from road_aar.augment.targets import Targets
from road_aar.ensemble.recipe import load_recipe
from road_aar.models.build import build_model
from road_aar.models.losses import action_slot_losses


@pytest.fixture(autouse=True)
def fused_attention(monkeypatch):
    """The meta device would form the attention matrix, which the kernels of real devices never do."""
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", lambda *parts, **_: flash(*parts[:3])[0])


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.elements = max([self.elements, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
        return result


@pytest.mark.parametrize("trunk", ["auto", "drifting"])
@pytest.mark.parametrize("name", [m.name for m in load_recipe("paper").members if m.branch == "standard"])
def test_no_tensor_of_a_training_step_passes_what_cuda_kernels_can_index(name, trunk):
    config = next(m.config for m in load_recipe("paper", [f"model.trunk={trunk}"]).members if m.name == name)
    clips, length = config.train.batch_size, config.input.frames
    with torch.device("meta"):
        model = build_model(config)
        frames = torch.empty(clips, length, *config.input.size, 3, dtype=torch.uint8)
        masks = torch.empty(clips, length // 4, 32, 96)
        targets = Targets(torch.empty(clips, 64, dtype=torch.bool), torch.empty(clips, dtype=torch.long), masks, masks)
    with Largest() as largest:
        action_slot_losses(model(frames), targets, model.class_columns, frames=length).totals.sum().backward()
    assert frames.numel() <= largest.elements < 2**31


def test_the_measure_sees_that_a_whole_batch_through_the_trunk_would():
    with torch.device("meta"), Largest() as largest:
        model = build_model(next(m.config for m in load_recipe("paper").members if m.name == "x3d-standard-32"))
        model.trunk(torch.empty(8, 32, 256, 768, 3, dtype=torch.uint8))
    assert largest.elements > 2**31


def test_x3d_m_trains_and_predicts_at_the_papers_size(cli, kinetics_file, default_kernels, tmp_path):
    data = ["--data", tmp_path / "data"]
    cli("synth", "--out", data[1], "--clips", 1, 1, 1, "--frames", 16, "--size", 256, 768)
    cli("train", "x3d_m", *data, "--out", tmp_path / "run", "train.epochs=1", f"model.weights={kinetics_file}")
    cli("predict", tmp_path / "run", *data, "--split", "test", "--out", tmp_path / "test.npz")
    assert (
        "all 1 test ids"
        in cli("submit", tmp_path / "test.npz", *data, "--split", "test", "--out", tmp_path / "s.zip").out
    )
    assert list(tmp_path.glob("trunk-16x512x1536-*.safetensors"))
