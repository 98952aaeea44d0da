"""Preparing a folder for upload to the Hugging Face hub, with a saved model and its model card."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
from huggingface_hub import ModelCardData

from road_aar import __version__
from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError
from road_aar.inference.predict import predict
from road_aar.models.card import Card, read_card
from road_aar.models.saved import read_weights
from road_aar.report.templates import filled_template
from road_aar.scoring.evaluation import compare_scores
from road_aar.scoring.metrics import caveats
from road_aar.scoring.thresholds import DEFAULT_THRESHOLD
from road_aar.storage import outputs
from road_aar.storage.files import require_writable, write_bytes
from road_aar.storage.model_locations import SHARED_MODEL

_CARD = "README.md"


def write_shared_folder(
    model: Path, out: Path, name: str, dataset: Dataset | None, split: str | None, precision: str
) -> None:
    """Write a copy of the saved `model` and a model card into the folder `out`. Nothing is uploaded.

    `name` is the model's `owner/name` on the hub. With a `dataset`, the model is evaluated on `split`, by default
    the dataset's scoring split, and the card reports the result.
    """
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII):
        raise UserError(f"--name must be owner/name, in letters, digits, '.', '_' and '-'; {name} is not.")
    card = read_card(model)
    tensors = read_weights(model, card)
    _require_dedicated_folder(out, model)
    content: dict[str, Any] = {"training_data": _training_data(card, dataset)}
    if dataset:
        split = split or dataset.scoring_split
        dataset.label_file(split)
        result = compare_scores([predict(model, dataset, split, precision=precision)], dataset, split)[0]
        # The usual caveat about clips without frames lists their ids, which may be private paths, so it is replaced.
        notes = caveats(result | {"filled": []})
        if result["filled"]:
            notes.append(f"{len(result['filled'])} clips lacked frames, and got a constant score.")
        keys = [key for key in result if key.startswith("mAP")]
        content |= {"result": result, "keys": keys, "caveats": notes, "scored_on": _dataset_title(dataset)}
    files = [origin for origin in dict.fromkeys(card.plugins.values()) if origin.endswith(".py")]
    write_bytes(out / SHARED_MODEL, safetensors.torch.save(tensors, replace(card, made_by="share").metadata()))
    text = filled_template(
        __package__,
        "model_card.md",
        **content,
        front_matter=ModelCardData(library_name="road-aar", pipeline_tag="video-classification").to_yaml(),
        name=name,
        version=__version__,
        card=card,
        config=card.config.without_paths(),
        lineage=card.lineage,
        classes=card.config.classes,
        thresholds=dict.fromkeys(card.config.classes, DEFAULT_THRESHOLD) | card.thresholds,
        plugin_options="".join(f" --plugin {shlex.quote(file)}" for file in files),
    )
    write_bytes(out / _CARD, outputs.with_checksum(text.encode(errors="replace")))


def _require_dedicated_folder(out: Path, model: Path) -> None:
    """Raise `UserError` if `out` is not writable, or holds anything but a replaceable shared model and its card.

    The whole folder will be uploaded, so it must hold nothing else. Hidden files are allowed.
    """
    require_writable(out)
    if any(path.name not in (SHARED_MODEL, _CARD) and not path.name.startswith(".") for path in out.iterdir()):
        raise UserError(f"{out} holds other files than a shared model. Choose another --out.")
    outputs.require_replaceable(out / SHARED_MODEL, outputs.SHARED_MODEL, [model])
    outputs.require_replaceable(out / _CARD, outputs.MODEL_CARD)


def _training_data(card: Card, dataset: Dataset | None) -> str:
    """Return the phrase that names the model's training data in its card.

    A model records fingerprints of its clips and not their dataset's name. The name is therefore known only if the
    train split of `dataset` holds clips that the model has seen.
    """
    if (
        dataset
        and dataset.has_split("train")
        and card.lineage.has_seen("train", dataset.ids("train"), dataset.footage("train"))
    ):
        return _dataset_title(dataset)
    return "synthetic scenes" if card.lineage.synthetic else "a dataset that the model does not name"


def _dataset_title(dataset: Dataset) -> str:
    return "synthetic scenes" if dataset.synthetic else dataset.title
