"""Wraps any timm image model as a video backbone."""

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
from road_aar.models.backbones.layers import PerFrame, Residual, spatial_block, temporal_block
from road_aar.models.weight_files import load_exactly, read_checkpoint
from road_aar.storage.hub import hub_file


class TimmImage(Backbone):
    """A backbone that runs the timm model `name` on each frame, then a light neck that mixes neighbouring frames."""

    channels = 192

    @torch.enable_grad()
    def __init__(self, shape: Shape, *, name: str) -> None:
        super().__init__()
        self.name = name
        network = _create_network(name, shape[1:]).eval()
        self.pretrained_config = network.pretrained_cfg
        self.mean, self.std = self.pretrained_config["mean"], self.pretrained_config["std"]
        image = torch.randn(1, 3, *shape[1:])
        try:
            stages = _split_into_stages(network, image)
            maps = nn.Sequential(*stages)(image)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise UserError(f"timm:{name} gives no feature map at {shape[1]}x{shape[2]}: {error}") from error
        self.unused_prefixes = _drop_unused_parameters(network, maps)
        self.network = [network]  # the list keeps nn.Module from registering these weights a second time
        self.stages = nn.Sequential(*map(PerFrame, stages))
        self.stride = (1, round(shape[1] / maps.shape[2]), round(shape[2] / maps.shape[3]))
        self.train_blocks = math.ceil((len(stages) - 1) / 4)
        width = self.channels
        self.neck = nn.Sequential(
            spatial_block(maps.shape[1], width, 1),
            Residual(temporal_block(width), spatial_block(width, width, 3), temporal_block(width)),
        )

    def consecutive_layers(self, module: nn.Module) -> Iterable[tuple[Any, Any]]:
        """Return the pairs of layers in `module` that run back to back, including those of timm's ResNet blocks."""
        if type(module) in (resnet.BasicBlock, resnet.Bottleneck):
            return [(getattr(module, f"conv{n}", None), getattr(module, f"bn{n}", None)) for n in (1, 2, 3)]
        # Some of timm's subclasses of Sequential do more than run their layers in order, so match the exact type.
        return super().consecutive_layers(module) if type(module) in (nn.Sequential, PerFrame) else ()

    def published_weights(self) -> Path:
        """Return the path of the model's weights from the Hugging Face Hub, downloading them if they are not cached."""
        if not self.pretrained_config.get("hf_hub_id"):
            raise UserError(f"timm:{self.name} has no weights on the hub. Set model.weights to a file, or to random.")
        return hub_file(
            self.pretrained_config["hf_hub_id"], self.pretrained_config.get("hf_hub_filename") or "model.safetensors"
        )

    def load_published(self, path: Path) -> None:
        """Load a timm checkpoint into the network, ignoring its classifier, and raise `UserError` if it does not fit.

        timm's own loader silently accepts missing keys for some models, so only its key conversion is used.
        """
        (network,), tensors = self.network, read_checkpoint(path)
        if convert_keys := getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None):
            tensors = convert_keys(tensors, network)
        classifier = self.pretrained_config.get("classifier") or ()
        classifier = (classifier,) if isinstance(classifier, str) else tuple(classifier)
        load_exactly(network, tensors, path, unused_prefixes=(*classifier, *self.unused_prefixes))


def _create_network(name: str, size: tuple[int, int]) -> Any:
    """Create the timm model `name`, with random weights and no classifier, for images of `size` (height, width).

    Raises `UserError` if timm does not know the name, or cannot build the model for that size.
    """
    if ":" in name or not timm.is_model(name):  # a prefix such as hf-hub: would make timm download a config
        raise UserError(f"timm has no model {name}. {suggestion(name, timm.list_models())}")
    try:
        pretrained_config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(name.partition(".")[0])
        raise UserError(f"timm has no weights {name}. {suggestion(name, tags)}") from error
    options: dict[str, Any] = {}
    if timm.models.is_model_in_modules(name, ["vision_transformer"]):
        options = {"dynamic_img_size": True, "dynamic_img_pad": True}
    elif pretrained_config and pretrained_config.fixed_input_size:
        options = {"img_size": size}
    try:
        return timm.create_model(name, num_classes=0, **options)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise UserError(f"timm:{name} cannot be built for {size[0]}x{size[1]}: {error}") from error


@torch.no_grad()
def _split_into_stages(network: Any, image: Tensor) -> list[nn.Module]:
    """Split `network` into sequential stages that each return feature maps, (N, C, H, W).

    The split is verified by running the sample `image` through it. A network that cannot be split becomes a single
    stage.
    """
    if type(network) is VisionTransformer and network.dynamic_img_size:
        return _transformer_stages(network, image)
    whole = _LastFeatureMap(network)
    stage_ends = [feature["module"] for feature in getattr(network, "feature_info", [])]
    stages: list[nn.Module] = []
    layers = []
    for name, layer in _named_layers(network, stage_ends):
        layers.append(layer)
        if name in stage_ends:
            stages, layers = [*stages, nn.Sequential(*layers)], []
    expected = whole(image)
    try:
        # Only comparing the outputs shows whether the network does more than call its children in order.
        if torch.equal(nn.Sequential(*stages)(image), expected):
            return stages
    except RuntimeError, TypeError, ValueError, AttributeError, AssertionError:
        pass
    return [whole]


def _named_layers(module: nn.Module, stage_ends: list[str], prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the dotted name and the module of each child of `module`, in order.

    A child that contains one of the layers named in `stage_ends` is expanded, recursively, into its own children.
    """
    for name, child in module.named_children():
        if any(end.startswith(f"{prefix}{name}.") for end in stage_ends):
            yield from _named_layers(child, stage_ends, f"{prefix}{name}.")
        else:
            yield prefix + name, child


class _LastFeatureMap(nn.Module):
    """A wrapper that runs a whole timm network as one stage, and returns its last feature map."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        """Return the network's last feature map, (N, C, H', W'), for images, (N, 3, H, W)."""
        if hasattr(self.network, "forward_intermediates"):
            return self.network.forward_intermediates(images, indices=1, intermediates_only=True)[0]
        maps = self.network.forward_features(images)
        if maps.ndim != 4:
            raise ValueError("its features are not on a grid")
        return maps.movedim(-1, 1) if getattr(self.network, "output_fmt", "NCHW") == "NHWC" else maps


def _transformer_stages(network: Any, image: Tensor) -> list[nn.Module]:
    """Split a timm ViT into stages: the embedding, and then one stage for each block.

    Stages must exchange feature maps, so the tokens travel as (N, C, 1, tokens). The last stage also applies the
    final norm, and arranges the patch tokens on the grid that the size of `image` gives.
    """
    grid = network.patch_embed.dynamic_feat_size(image.shape[2:])
    blocks: list[nn.Module] = [_TokenStage(block) for block in network.blocks[:-1]]
    return [_Embedding(network), *blocks, _TokenStage(nn.Sequential(network.blocks[-1], network.norm), grid)]


class _Embedding(nn.Module):
    """The first stage of a timm ViT, which runs everything that comes before its first block."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = copy.copy(network)
        self.network._modules = network._modules | {"blocks": nn.Sequential(), "norm": nn.Identity()}

    def forward(self, images: Tensor) -> Tensor:
        """Turn images, (N, 3, H, W), into tokens that are laid out as feature maps, (N, C, 1, tokens)."""
        return self.network.forward_features(images).mT[:, :, None]


class _TokenStage(nn.Module):
    """A wrapper that runs a transformer layer on tokens that are laid out as feature maps of height 1."""

    def __init__(self, layer: nn.Module, grid: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.layer, self.grid = layer, grid

    def forward(self, maps: Tensor) -> Tensor:
        """Apply the layer to tokens, (N, C, 1, tokens), and return them in the same layout.

        If `grid` is set, drop any class or register tokens and return the patch tokens as (N, C, *grid) instead.
        """
        maps = self.layer(maps[:, :, 0].mT).mT
        return maps[..., -math.prod(self.grid) :].unflatten(-1, self.grid) if self.grid else maps[:, :, None]


def _drop_unused_parameters(network: nn.Module, maps: Tensor) -> list[str]:
    """Turn the parameters that `maps` do not depend on into non-persistent buffers, and return their names.

    Multi-GPU training would otherwise wait for gradients that those parameters never get.
    """
    named = dict(network.named_parameters())
    gradients = torch.autograd.grad(maps.sum(), list(named.values()), allow_unused=True)
    unused = [name for name, gradient in zip(named, gradients, strict=True) if gradient is None]
    for owner, _, leaf in (name.rpartition(".") for name in unused):
        module = network.get_submodule(owner)
        value = getattr(module, leaf).detach()
        delattr(module, leaf)
        module.register_buffer(leaf, value, persistent=False)
    return unused
