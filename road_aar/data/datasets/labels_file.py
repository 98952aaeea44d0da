"""`labels.yaml`, in which users name their own classes. See docs/your-video.md."""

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
    classes: list[Any]
    mirror: dict[Any, Any] | None = None
    branches: dict[str, list[Any]] | None = field(default_factory=dict)


def find_labels_file(folder: Path) -> Path | None:
    found = [folder / name for name in _FILE_NAMES if (folder / name).is_file()]
    if len(found) > 1:
        raise UserError(f"{folder} has both {' and '.join(_FILE_NAMES)}. Keep one.")
    return found[0] if found else None


def read_labels_file(path: Path) -> LabelSpace:
    content = yaml_layers.build(LabelsFile, str(path), yaml_layers.read_yaml(path))
    try:
        classes = _classes(content.classes)
        mirror = None if content.mirror is None else _mirror(content.mirror, classes)
        branches = {name: _branch(name, listed, classes) for name, listed in (content.branches or {}).items()}
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return LabelSpace(classes, mirror, branches)


def _text(entry: object) -> str:
    if type(entry) not in (str, int):
        raise UserError(f"YAML reads one of the names as {entry!r}, and not as text. Put quotes around it.")
    return str(entry).strip()


def _classes(entries: list[object]) -> list[str]:
    if not 1 <= len(entries) <= MAX_CLASSES:
        raise UserError(f"it lists {len(entries)} classes, but must list 1 to {MAX_CLASSES}.")
    names: dict[str, str] = {}
    for text in map(_text, entries):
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


def _listed(entry: object, classes: list[str]) -> str:
    name = class_name(_text(entry), classes)
    if name not in classes:
        raise UserError(f"{name} is not among the classes.")
    return name


def _mirror(pairs: dict[object, object], classes: list[str]) -> dict[str, str]:
    """Both directions of each pair of custom classes."""
    mirror = dict(MIRROR_IMAGES)
    for entries in pairs.items():
        first, second = (_listed(entry, classes) for entry in entries)
        for name, image in ((first, second), (second, first)):
            if mirror.setdefault(name, image) != image:
                raise UserError(f"the mirror image of {name} is {mirror[name]}, so it cannot also be {image}.")
    return {name: image for name, image in mirror.items() if name not in MIRROR_IMAGES}


def _branch(name: str, entries: list[object], classes: list[str]) -> list[str]:
    if name in _RESERVED_BRANCHES or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"{name!r} cannot name a branch. Choose another name, of small letters, digits and _.")
    if not entries:
        raise UserError(f"the branch {name} has no classes.")
    return [_listed(entry, classes) for entry in entries]
