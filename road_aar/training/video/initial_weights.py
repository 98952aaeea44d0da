"""A model's weights before its first step."""

from pathlib import Path

from road_aar.errors import UserError, listing
from road_aar.models.card import read_card
from road_aar.models.saved import load_weights
from road_aar.models.video_model import ActionSlot
from road_aar.storage.files import user_path
from road_aar.training.seeding import seed_torch
from road_aar.training.video.jobs import Job

_ARCHITECTURE = (
    "width",
    "factorised_slots",
    "fourier_positions",
    "attention_mass",
    "factorised_places",
)


def initial_model(job: Job) -> ActionSlot:
    """From a saved model, from the backbone's pretrained weights, or random if that is what was asked for."""
    seed_torch(job.config)
    model = ActionSlot(job.config)
    weights = job.config.model.weights
    if job.init_file:
        _start_from(model, job.init_file)
    elif weights != "random":
        backbone = model.backbone
        backbone.load_published(backbone.published_weights() if weights == "pretrained" else user_path(weights))
    return model


def _start_from(model: ActionSlot, path: Path) -> None:
    """Every model has a slot and an output for each of the 64 classes, so classes line up by name as they are."""
    card = read_card(path)
    ours, theirs = model.config, card.config
    pairs = {"model.backbone": (ours.model.backbone, theirs.model.backbone)}
    pairs |= {f"head.{key}": (getattr(ours.head, key), getattr(theirs.head, key)) for key in _ARCHITECTURE}
    if needed := [f"{key}={needs}" for key, (has, needs) in pairs.items() if has != needs]:
        raise UserError(f"To start from {path}, set {listing(needed)}.")
    load_weights(model, path, card)
