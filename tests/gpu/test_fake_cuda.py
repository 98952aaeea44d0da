"""The CUDA path without a GPU. Fake tensors have no values, but refuse to mix devices and follow CUDA's autocast."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from road_aar.augment.policy import Policy
from road_aar.augment.targets import Targets
from road_aar.config.loading import load_config
from road_aar.events.config import load_config as load_event_config
from road_aar.events.transforms import Geo
from road_aar.models.build import build_model
from road_aar.runtime import devices

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this build of torch has no CUDA")

CUDA = torch.device("cuda", 0)


@pytest.fixture
def fake_cuda(monkeypatch):
    monkeypatch.setattr("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda: True)
    monkeypatch.setattr("torch.Tensor.pin_memory", lambda tensor: tensor)  # fake tensors cannot be pinned
    return FakeTensorMode(allow_non_fake_inputs=True)


def move_to_cuda(model):
    for tensors in (each for module in model.modules() for each in (module._parameters, module._buffers)):
        tensors |= {key: torch.empty_like(old, device=CUDA) for key, old in tensors.items() if old is not None}


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("x3d_best", "bf16"),
        ("internvideo_b", "fp16"),
        ("internvideo2_s", "bf16"),
        ("resnet18", "fp16"),
        ("vjepa2_l", "bf16"),
    ],
)
def test_a_batch_goes_from_augmentation_to_float32_losses_on_the_gpu(name, precision, fake_cuda):
    always = [f"augment.{key}=1" for key in ("flip", "cutout", "shapes")]
    config = load_config(
        name, ["input.size=[112,224]", "input.frames=4", "input.upsample=2", "loss.auxiliary=1", *always]
    )
    with torch.device("meta" if name == "vjepa2_l" else "cpu"):
        model = build_model(config)
    with fake_cuda, torch.no_grad():
        move_to_cuda(model)
        frames = torch.empty(2, 4, 112, 224, 3, dtype=torch.uint8, device=CUDA)
        labels, masks = torch.empty(2, 64, dtype=torch.bool, device=CUDA), torch.empty(2, 1, 32, 96, device=CUDA)
        ego = torch.empty(2, dtype=torch.long, device=CUDA)
        targets = Targets(labels, ego, masks, masks.clone(), labels.float(), labels.clone())
        Policy(config).augment(frames, targets, 0, np.arange(4) / 4, (0, 0, 0))
        with devices.autocast(precision, CUDA):
            features = model.trunk(frames)
            assert torch.nn.functional.linear(masks, masks[0, 0]).element_size() == 2
            prediction = model(frames, features)
        losses = model.head.losses(prediction, targets, model.class_columns, 0.5)
    outputs = prediction.activities, prediction.ego, prediction.attention, *losses
    assert {(each.device, each.dtype) for each in outputs} == {(CUDA, torch.float32)}


@pytest.mark.parametrize("name", ["nmnist_geo", "gen1_small"])
def test_spiking_networks_give_float32_on_the_gpu(name, fake_cuda):
    evaluation = pytest.importorskip("road_aar.events.evaluation")
    config = load_event_config(name, ["data.classes=[a,b]"])
    model = evaluation.build_spiking_model(config)
    with fake_cuda, torch.no_grad():
        move_to_cuda(model)
        frames = Geo()(torch.empty(2, config.data.bins, 2, *config.size, device=CUDA), np.random.default_rng(0))
        with devices.autocast("fp16", CUDA):
            output = model(frames)
    assert {(each.device, each.dtype) for each in output} == {(CUDA, torch.float32)}
