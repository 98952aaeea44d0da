"""Gives a model the weights that it has before its first training step."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from road_aar.errors import UserError, listing
from road_aar.models.backbones.base import Backbone
from road_aar.models.base import copy_sharing_frozen_weights
from road_aar.models.build import backbone_for, build_head, build_model
from road_aar.models.card import read_card
from road_aar.models.heads.base import Head
from road_aar.models.saved import read_weights
from road_aar.models.video_model import VideoModel
from road_aar.models.weight_files import load_exactly
from road_aar.storage.files import user_path
from road_aar.storage.fingerprints import fingerprint
from road_aar.training.seeding import seed_torch
from road_aar.training.video.jobs import Job


class InitialModels:
    """Builds the models that jobs start from.

    Successive jobs that differ only in their heads build and load their backbone once, and share the memory of its
    frozen weights. Each gets exactly the weights that it would get alone. With `only_to_check`, the models are built
    faster, but must not be trained: some weights that would start random may stay unset.
    """

    def __init__(self, *, only_to_check: bool = False) -> None:
        self._initialize = not only_to_check
        self._last: _LoadedBackbone | None = None

    def of(self, job: Job) -> VideoModel:
        """Build and return the job's model with its initial weights.

        They come from the saved model in `model.init`. Without one, the head is random and the backbone is loaded as
        `model.weights` says.
        """
        config = job.config
        seed_torch(config)
        if job.init_file:
            model = build_model(config)
            _load_saved_model(model, job.init_file)
            return model
        seed = torch.initial_seed()
        key = fingerprint(asdict(config.model), config.input.shape, config.plugin_keys("backbone"), seed)
        if self._last and self._last.key == key:
            torch.set_rng_state(self._last.random_state)
            return build_model(config, copy_sharing_frozen_weights(self._last.backbone))
        self._last = None  # frees its memory before the next is built
        backbone, random_state = backbone_for(config, initialize=self._initialize), torch.get_rng_state()
        model = build_model(config, backbone)
        _load_backbone(backbone, job)
        self._last = _LoadedBackbone(key, copy_sharing_frozen_weights(backbone), random_state)
        return model


@dataclass
class _LoadedBackbone:
    """A backbone with its weights loaded, which is kept so that the next job can reuse it."""

    key: str  # a fingerprint of the settings and the seed that it was built from
    backbone: Backbone
    random_state: Tensor  # torch's generator state after the backbone was built, from which the head is initialised


def _load_backbone(backbone: Backbone, job: Job) -> None:
    """Load the weights that `model.weights` names into `backbone`. With `random`, nothing is loaded.

    From a saved model only the backbone's stages are taken, so that model may have any head.
    """
    weights = job.config.model.weights
    if saved := job.backbone_model:
        tensors = read_weights(saved, read_card(saved))
        load_exactly(backbone.stages, tensors, saved, rename="backbone.{}".format, unused_prefixes=("neck.", "head."))
    elif weights != "random":
        backbone.load_published(backbone.published_weights() if weights == "pretrained" else user_path(weights))


def _load_saved_model(model: VideoModel, path: Path) -> None:
    """Load the weights of the saved model at `path` into `model`. Raise a `UserError` if their architectures differ.

    Classes are matched by name, and those that the saved model lacks keep their random weights.
    """
    card = read_card(path)
    config, saved_config = model.config, card.config
    must_match = {
        "model.backbone": (config.without_paths().model.backbone, saved_config.without_paths().model.backbone)
    }
    if config.model.reads_tracks and saved_config.model.reads_tracks:
        must_match.clear()  # the weights fit any detector
    for key in ("kind", *model.head.ARCHITECTURE):
        must_match[f"head.{key}"] = getattr(config.head, key), getattr(saved_config.head, key)
    if needed := [f"{key}={saved_value}" for key, (value, saved_value) in must_match.items() if value != saved_value]:
        raise UserError(f"To start from {path}, set {listing(needed)}.")
    tensors = read_weights(path, card)
    if config.labels != saved_config.labels:
        old_head = build_head(saved_config, model.backbone.channels)
        old_head.load_state_dict({key: tensors.pop(f"head.{key}") for key in old_head.state_dict()})
        tensors |= {f"head.{key}": tensor for key, tensor in _transferred_head_state(old_head, model.head).items()}
    load_exactly(model.weights(), tensors, path)


def _transferred_head_state(old: Head, new: Head) -> dict[str, Tensor]:
    """Return a state dict for the head `new`, with the weights of `old`, a head for another label space, that fit.

    Tensors with named rows are matched row by row, and the others are taken if their shapes agree.
    """
    learned, state = old.state_dict(), new.state_dict()
    old_rows, new_rows = old.row_names(), new.row_names()
    for key in state.keys() & learned.keys():
        if key not in new_rows:
            state[key] = learned[key] if learned[key].shape == state[key].shape else state[key]
            continue
        by_name = dict(zip(old_rows[key], learned[key], strict=True))
        state[key] = torch.stack([by_name.get(name, row) for name, row in zip(new_rows[key], state[key], strict=True)])
    return state
