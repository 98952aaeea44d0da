"""Any timm image model, run on each frame, with a light neck that mixes neighbouring frames."""

import copy
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import resnet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from road_aar.errors import UserError, suggestion
from road_aar.models.backbones.base import Backbone, Shape
from road_aar.models.backbones.layers import PerFrame, Residual, in_space, in_time
from road_aar.models.weight_files import load_exactly, read_checkpoint
from road_aar.storage.hub import hub_file


class TimmImage(Backbone):
    channels = 192

    @torch.enable_grad()
    def __init__(self, shape: Shape, *, name: str) -> None:
        super().__init__()
        self.name = name
        network = _create(name, shape[1:]).eval()
        self.card = network.pretrained_cfg
        self.mean, self.std = self.card["mean"], self.card["std"]
        image = torch.randn(1, 3, *shape[1:])
        try:
            stages = _stages(network, image)
            maps = nn.Sequential(*stages)(image)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise UserError(f"timm:{name} gives no feature map at {shape[1]}x{shape[2]}: {error}") from error
        self.spare = _drop_unused(network, maps)
        self.network = [network]  # in a list, so that its weights are not registered twice
        self.stages = nn.Sequential(*map(PerFrame, stages))
        self.stride = (1, round(shape[1] / maps.shape[2]), round(shape[2] / maps.shape[3]))
        self.train_blocks = math.ceil((len(stages) - 1) / 4)
        width = self.channels
        self.neck = nn.Sequential(
            in_space(maps.shape[1], width, 1), Residual(in_time(width), in_space(width, width, 3), in_time(width))
        )

    def in_series(self, module: nn.Module) -> Iterable[tuple[Any, Any]]:
        if type(module) in (resnet.BasicBlock, resnet.Bottleneck):
            return [(getattr(module, f"conv{n}", None), getattr(module, f"bn{n}", None)) for n in (1, 2, 3)]
        # Some of timm's own kinds of Sequential do not just run their layers in order.
        return super().in_series(module) if type(module) in (nn.Sequential, PerFrame) else ()

    def published_weights(self) -> Path:
        if not self.card.get("hf_hub_id"):
            raise UserError(f"timm:{self.name} has no weights on the hub. Set model.weights to a file, or to random.")
        return hub_file(self.card["hf_hub_id"], self.card.get("hf_hub_filename") or "model.safetensors")

    def load_published(self, path: Path) -> None:
        """timm's own loader lets some models miss keys in silence, so only its renaming is used."""
        (network,), tensors = self.network, read_checkpoint(path)
        if adapt := getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None):
            tensors = adapt(tensors, network)
        classifier = self.card.get("classifier") or ()
        classifier = (classifier,) if isinstance(classifier, str) else tuple(classifier)
        load_exactly(network, tensors, path, spare=(*classifier, *self.spare))


def _create(name: str, size: tuple[int, int]) -> Any:
    if ":" in name or not timm.is_model(name):  # a name with a source would have timm download its config
        raise UserError(f"timm has no model {name}. {suggestion(name, timm.list_models())}")
    try:
        card = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(name.partition(".")[0])
        raise UserError(f"timm has no weights {name}. {suggestion(name, tags)}") from error
    options: dict[str, Any] = {}
    if timm.models.is_model_in_modules(name, ["vision_transformer"]):
        options = {"dynamic_img_size": True, "dynamic_img_pad": True}
    elif card and card.fixed_input_size:
        options = {"img_size": size}
    try:
        return timm.create_model(name, num_classes=0, **options)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise UserError(f"timm:{name} cannot be built for {size[0]}x{size[1]}: {error}") from error


@torch.no_grad()
def _stages(network: Any, image: Tensor) -> list[nn.Module]:
    """The network cut into stages that each give (N, C, H, W). One that cannot be cut is a single stage."""
    if type(network) is VisionTransformer and network.dynamic_img_size:
        return _transformer_stages(network, image)
    whole = _LastMap(network)
    ends = [feature["module"] for feature in getattr(network, "feature_info", [])]
    stages: list[nn.Module] = []
    layers = []
    for name, layer in _layers(network, ends):
        layers.append(layer)
        if name in ends:
            stages, layers = [*stages, nn.Sequential(*layers)], []
    expected = whole(image)
    try:
        # Only the result shows whether the network does more than call its children in order.
        if torch.equal(nn.Sequential(*stages)(image), expected):
            return stages
    except RuntimeError, TypeError, ValueError, AttributeError, AssertionError:
        pass
    return [whole]


def _layers(module: nn.Module, ends: list[str], prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if any(end.startswith(f"{prefix}{name}.") for end in ends):
            yield from _layers(child, ends, f"{prefix}{name}.")
        else:
            yield prefix + name, child


class _LastMap(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        if hasattr(self.network, "forward_intermediates"):
            return self.network.forward_intermediates(images, indices=1, intermediates_only=True)[0]
        maps = self.network.forward_features(images)
        if maps.ndim != 4:
            raise ValueError("its features are not on a grid")
        return maps.movedim(-1, 1) if getattr(self.network, "output_fmt", "NCHW") == "NHWC" else maps


def _transformer_stages(network: Any, image: Tensor) -> list[nn.Module]:
    """Between blocks, the tokens pose as maps of height 1."""
    grid = network.patch_embed.dynamic_feat_size(image.shape[2:])
    blocks: list[nn.Module] = [_OnTokens(block) for block in network.blocks[:-1]]
    return [_Embedding(network), *blocks, _OnTokens(nn.Sequential(network.blocks[-1], network.norm), grid)]


class _Embedding(nn.Module):
    """All that comes before the first block."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = copy.copy(network)
        self.network._modules = network._modules | {"blocks": nn.Sequential(), "norm": nn.Identity()}

    def forward(self, images: Tensor) -> Tensor:
        return self.network.forward_features(images).mT[:, :, None]


class _OnTokens(nn.Module):
    def __init__(self, layer: nn.Module, grid: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.layer, self.grid = layer, grid

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.layer(maps[:, :, 0].mT).mT
        return maps[..., -math.prod(self.grid) :].unflatten(-1, self.grid) if self.grid else maps[:, :, None]


def _drop_unused(network: nn.Module, maps: Tensor) -> list[str]:
    """Remove the parameters that `maps` do not depend on, which training on several GPUs would wait for."""
    named = dict(network.named_parameters())
    gradients = torch.autograd.grad(maps.sum(), list(named.values()), allow_unused=True)
    unused = [name for name, gradient in zip(named, gradients, strict=True) if gradient is None]
    for owner, _, leaf in (name.rpartition(".") for name in unused):
        module = network.get_submodule(owner)
        value = getattr(module, leaf).detach()
        delattr(module, leaf)
        module.register_buffer(leaf, value, persistent=False)
    return unused
