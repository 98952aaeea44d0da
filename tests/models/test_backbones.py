import copy
import math

import pytest
import safetensors.torch
import timm
import torch

from road_aar.config import registry
from road_aar.config.loading import load_config
from road_aar.errors import UserError
from road_aar.models.backbones import build_backbone, video_transformer, vjepa2
from road_aar.models.backbones.video_transformer import resize_positions
from road_aar.models.build import build_model
from road_aar.models.card import Lineage
from road_aar.models.saved import load_model, save_model

# A plain CNN, one with fused norms and activations, a ViT, and one that cannot be cut into stages.
BACKBONES = [name for name in registry.parts("backbone") if name != "tracks"]
TIMM = ["timm:resnet18", "timm:test_efficientnet", "timm:test_vit", "timm:levit_conv_128s"]


def model_of(backbone, frames=2, size=(32, 96), *more):
    settings = [f"model.backbone={backbone}", f"input.frames={frames}", f"input.size={list(size)}"]
    return build_model(load_config("tiny", [*settings, *more]))


def clips(model):
    return torch.randint(0, 256, (2, model.config.input.frames, *model.config.input.size, 3), dtype=torch.uint8)


@pytest.mark.parametrize("name", [*BACKBONES, *TIMM])
def test_every_backbone(name, tmp_path, monkeypatch):
    monkeypatch.setitem(vjepa2._VIT_L, "num_hidden_layers", 2)  # test_vjepa2.py has it at full depth
    unit = 28 if name.startswith("internvideo2") else 32
    for frames, height in ((8, 8 * unit), (32, 2 * unit), (64, 16 * unit)):
        if name in BACKBONES or frames == 32:
            with torch.device("meta" if name in BACKBONES else "cpu"), torch.no_grad():
                model = model_of(name, frames, (height, 3 * height)).eval()
                attention = model(clips(model)[:1]).attention
            grid = [
                math.ceil(size / step)
                for size, step in zip(model.config.input.shape, model.backbone.stride, strict=True)
            ]
            assert list(attention.shape) == [1, 65, *grid]

    width, _, heads = video_transformer.SIZES["L"]
    monkeypatch.setitem(video_transformer.SIZES, "L", (width, 6, heads))  # the smaller sizes train at full depth
    torch.manual_seed(0)
    model = model_of(name, 2, (2 * unit, 4 * unit))
    frames = clips(model)

    def loss():
        prediction = model(frames)
        return prediction.activities.square().mean() + prediction.ego.square().mean()

    before = loss()
    before.backward()
    # Several GPUs would wait for ever for a parameter that has no gradient.
    assert [key for key, parameter in model.named_parameters() if parameter.grad is None] == []
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    torch.optim.SGD(model.parameters(), 1e-4).step()
    with torch.no_grad():
        assert loss() < before
        save_model(model, tmp_path / "m.safetensors", Lineage(), 1)
        assert torch.equal(load_model(tmp_path / "m.safetensors")(frames).activities, model.eval()(frames).activities)


@pytest.mark.parametrize(
    ("name", "frames", "size", "message"),
    [
        ("internvideo2_s", 8, (512, 1536), "multiples of 14"),
        ("internvideo_b", 3, (32, 96), "in pairs"),
        ("x3d", 4, (32, 96), "Did you mean x3d_"),
        ("timm:resnet1", 4, (32, 96), "Did you mean resnet"),
        ("timm:resnet18.a1_in2k", 4, (32, 96), "Did you mean resnet18.a1_in1k"),
        ("timm:hf-hub:someone/model", 4, (32, 96), "timm has no model"),
    ],
)
def test_what_cannot_work_is_refused_when_the_model_is_built(name, frames, size, message):
    with pytest.raises(UserError, match=message):
        model_of(name, frames, size)


@pytest.mark.parametrize("name", ["x3d_m", "internvideo2_s", "timm:resnet18"])
def test_activation_checkpointing_changes_neither_gradients_nor_statistics(name):
    plain = model_of(name, 2, (56, 84), "head.dropout=0.3")
    recomputed = copy.deepcopy(plain)
    recomputed.set_recompute(True)
    frames = clips(plain)
    for model in (plain, recomputed):
        torch.manual_seed(0)
        model(frames).activities.sum().backward()
    torch.testing.assert_close(recomputed.state_dict(), plain.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(*([p.grad for p in model.backbone.parameters()] for model in (recomputed, plain)))


def test_train_blocks_chooses_what_learns():
    model = model_of("internvideo2_s", 2, (28, 84), "model.weights=pretrained", "model.train_blocks=2")
    assert [next(stage.parameters()).requires_grad for stage in model.backbone.stages] == [False] * 11 + [True] * 2


@pytest.mark.parametrize("name", ["x3d_m", "timm:test_efficientnet"])
def test_synchronised_batch_norm_covers_what_trains_and_keeps_the_function(name):
    model = model_of(name, 2, (32, 96), "model.weights=pretrained").eval()
    frames, keys = clips(model), list(model.weights().state_dict())
    before = model(frames).activities
    model.synchronise_batch_norm()
    assert torch.equal(model(frames).activities, before)
    assert list(model.weights().state_dict()) == keys
    for norm in (module for module in model.weights().modules() if hasattr(module, "running_mean")):
        assert isinstance(norm, torch.nn.SyncBatchNorm) == norm.weight.requires_grad


def test_positions_are_resized_along_their_own_axes():
    table = torch.cartesian_prod(torch.arange(4.0), torch.arange(8.0), torch.arange(8.0))
    resized = resize_positions(table, (4, 8, 8), (2, 8, 24)).view(2, 8, 24, 3)
    assert resized[:, 0, 0, 0].tolist() == pytest.approx([0.5, 2.5])
    assert resized[0, :, 0, 1].tolist() == pytest.approx(list(range(8)), abs=1e-5)
    assert resized[0, 0, 1::3, 2].tolist() == pytest.approx(list(range(8)), abs=1e-5)


@pytest.mark.parametrize("name", ["resnet18", "test_convnext", "test_efficientnet", "test_vit"])
def test_a_timm_file_gives_timms_own_feature_map(name, tmp_path):
    options = {"dynamic_img_size": True} if "vit" in name else {}
    network = timm.create_model(name, **options).eval()
    tensors = network.state_dict()
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    backbone = build_backbone(f"timm:{name}", (1, 64, 96)).eval()
    backbone.load_published(tmp_path / "model.safetensors")
    image = torch.randn(1, 3, 64, 96)
    expected = network.forward_intermediates(image, 1, norm="vit" in name, intermediates_only=True)[0]
    torch.testing.assert_close(backbone.stages(image[:, :, None])[:, :, 0], expected, atol=1e-4, rtol=1e-4)
    assert (backbone.mean, len(backbone.stages) > 1) == (network.pretrained_cfg["mean"], True)

    lost = next(key for key in tensors if key.endswith("weight"))
    safetensors.torch.save_file({key: tensors[key] for key in tensors if key != lost}, tmp_path / "cut.safetensors")
    with pytest.raises(UserError, match=f"lacks {lost}"):
        backbone.load_published(tmp_path / "cut.safetensors")
