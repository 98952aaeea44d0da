"""Reading `labels.yaml`, in which users declare their own classes. See docs/your-video.md."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from road_aar.config import yaml_layers
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import MIRROR_IMAGES
from road_aar.labels.names import atomic_name, class_name
from road_aar.labels.space import LabelSpace, in_standard_order
from road_aar.storage.limits import MAX_CLASSES

_FILE_NAMES = ("labels.yaml", "labels.yml")
_RESERVED_BRANCHES = ("standard", "merged", "all")


@dataclass
class LabelsFile:
    """The schema of `labels.yaml`, holding its entries before they are validated."""

    classes: list[Any]
    mirror: dict[Any, Any] | None = None
    branches: dict[str, list[Any]] | None = field(default_factory=dict)


def find_labels_file(folder: Path) -> Path | None:
    """Return the path of the folder's labels.yaml or labels.yml, or None. Having both is a `UserError`."""
    found = [folder / name for name in _FILE_NAMES if (folder / name).is_file()]
    if len(found) > 1:
        raise UserError(f"{folder} has both {' and '.join(_FILE_NAMES)}. Keep one.")
    return found[0] if found else None


def read_labels_file(path: Path) -> LabelSpace:
    """Read and validate a labels.yaml, and return the label space that it declares."""
    content = yaml_layers.build(LabelsFile, str(path), yaml_layers.read_yaml(path))
    try:
        classes = _parse_classes(content.classes)
        mirror = None if content.mirror is None else _parse_mirror(content.mirror, classes)
        branches = {name: _parse_branch(name, listed, classes) for name, listed in (content.branches or {}).items()}
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return LabelSpace(classes, mirror, branches)


def _entry_text(entry: object) -> str:
    """Return a YAML entry as stripped text. Raise `UserError` unless YAML read it as a string or an integer."""
    if type(entry) not in (str, int):
        raise UserError(f"YAML reads one of the names as {entry!r}, and not as text. Put quotes around it.")
    return str(entry).strip()


def _parse_classes(entries: list[object]) -> list[str]:
    """Validate the `classes` list, and return the canonical class names, with atomic activities first."""
    if not 1 <= len(entries) <= MAX_CLASSES:
        raise UserError(f"it lists {len(entries)} classes, but must list 1 to {MAX_CLASSES}.")
    names: dict[str, str] = {}
    for text in map(_entry_text, entries):
        if atomic_name(text) or re.match(r"(?i)[ZC]\d ?\W ?[ZC]\d", text):
            text = class_name(text)  # a misspelt atomic activity must not pass for a custom class
        elif not re.fullmatch(r"\w[\w.:/+-]{0,99}", text):
            raise UserError(
                f"{text[:40]!r} cannot name a class, since spaces and commas separate names in the CSV. "
                "Use letters, digits, _ and -, as in lane_change."
            )
        if text.upper() in names:
            raise UserError(f"classes lists {text} twice. Letter case makes no difference.")
        names[text.upper()] = text
    return in_standard_order(names.values())


def _declared_class(entry: object, classes: list[str]) -> str:
    """Return the canonical name of the class that `entry` spells. Raise `UserError` unless it is in `classes`."""
    name = class_name(_entry_text(entry), classes)
    if name not in classes:
        raise UserError(f"{name} is not among the classes.")
    return name


def _parse_mirror(pairs: dict[object, object], classes: list[str]) -> dict[str, str]:
    """Validate the `mirror` pairs, and return a map from each paired custom class to its mirror image.

    The map has both directions of each pair. A pair that contradicts another, or the built-in mirror image of an
    atomic activity, raises `UserError`.
    """
    mirror = dict(MIRROR_IMAGES)
    for entries in pairs.items():
        first, second = (_declared_class(entry, classes) for entry in entries)
        for name, image in ((first, second), (second, first)):
            if mirror.setdefault(name, image) != image:
                raise UserError(f"the mirror image of {name} is {mirror[name]}, so it cannot also be {image}.")
    return {name: image for name, image in mirror.items() if name not in MIRROR_IMAGES}


def _parse_branch(name: str, entries: list[object], classes: list[str]) -> list[str]:
    """Validate one branch's name and entries, and return the canonical names of its classes."""
    if name in _RESERVED_BRANCHES or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"{name!r} cannot name a branch. Choose another, of lower-case letters, digits and _.")
    if not entries:
        raise UserError(f"the branch {name} has no classes.")
    return [_declared_class(entry, classes) for entry in entries]
