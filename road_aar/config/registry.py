"""The registry of backbones, heads, losses, augmentations and datasets, by name. It does not import torch.

Built-in parts and plug-ins enter it through `register`. Nothing is ever imported because a config or a saved model
names it: a plug-in is imported because it is installed, or because the user gave its file.
"""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from enum import Enum
from functools import partial
from typing import Any

from road_aar.config import plugin_import, yaml_layers
from road_aar.config.code_fingerprint import code_fingerprint
from road_aar.errors import UserError, suggestion

KINDS = ("backbone", "head", "loss", "augmentation", "dataset")
HOW_TO_LOAD = "give its file with --plugin FILE, or install its package. In Python, import it first"


@dataclass(frozen=True)
class Part:
    """A registered backbone, head, loss, augmentation or dataset, which is either built in or a plug-in."""

    kind: str
    name: str
    code: Callable[..., Any]  # the class or function
    schema: type | None  # the dataclass of its settings
    origin: str  # a plug-in's file or package, without its folder. Empty for a built-in part
    fingerprint: str  # a hash of a plug-in's source code

    def settings(self, values: Mapping[str, Any]) -> Any:
        """Return an instance of the part's settings dataclass, filled from `values`, or None if it has no settings."""
        if self.schema is None:
            if values:
                raise UserError(f"The {self.kind} {self.name} has no settings, so leave {next(iter(values))} out.")
            return None
        return yaml_layers.build(self.schema, f"The settings of {self.name}", values)

    def stored_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the part's settings as JSON values, with the defaults written out.

        A saved model stores these, so that it is not affected if the plug-in's defaults change later.
        """
        if (settings := self.settings(values)) is None:
            return {}
        return json.loads(json.dumps(asdict(settings), default=_as_text))

    def bound(self, values: Mapping[str, Any]) -> Callable[..., Any]:
        """Return the part's class or function. If it has settings, they are bound to its argument `settings`."""
        settings = self.settings(values)
        return self.code if settings is None else partial(self.code, settings=settings)


_parts: dict[tuple[str, str], Part] = {}


def register[Code: Callable[..., Any]](kind: str, name: str, *, settings: type | None = None) -> Callable[[Code], Code]:
    """Return a decorator that registers a class or function under `name`, so that a config can choose it.

    `kind` is backbone, head, loss, augmentation or dataset. `settings` is an optional dataclass: the class or
    function then gets an instance of it as its argument `settings`.
    """
    if kind not in KINDS:
        raise UserError(f"There is no kind of plug-in named {kind}. {suggestion(str(kind), KINDS)}")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"A {kind} cannot be named {name!r}. Use small letters, digits and _.")
    if settings is not None and not (isinstance(settings, type) and is_dataclass(settings)):
        raise UserError(f"The settings of the {kind} {name} must be a class with @dataclass.")

    def add(code: Code) -> Code:
        origin = plugin_import.origin_of(code)
        part = Part(kind, name, code, settings, origin, code_fingerprint(code) if origin else "")
        if settings and not {"settings", "kwargs"} & inspect.signature(code).parameters.keys():
            raise UserError(f"The {kind} {name} has settings, so it needs an argument named `settings`.")
        for other in _parts.values():
            # Plug-ins of all kinds share the config's `plugins` section, where each has its name as its key.
            if other.name == name and (other.kind == kind or (origin and other.origin)) and not _redefines(part, other):
                owner = f"the {other.kind} in {other.origin}" if other.origin else f"a built-in {kind}"
                raise UserError(f"The name {name} is taken by {owner}. Give the {kind} in {origin} another name.")
        _parts[kind, name] = part
        return code

    return add


def parts(kind: str | None = None) -> dict[str, Part]:
    """Return the registered parts of one kind by name or, with no `kind`, the plug-ins of every kind.

    A built-in part is listed only once its module has been imported.
    """
    plugin_import.import_installed()
    return {part.name: part for part in _parts.values() if (part.kind == kind if kind else part.origin)}


def find(kind: str, name: str, key: str, also_known: tuple[str, ...] = ()) -> Part:
    """Return the registered part of this kind and name, or raise a `UserError` that suggests a similar name.

    `key` is the setting or option that gave the name, and `also_known` has more names to suggest.
    """
    known = parts(kind)
    if name not in known:
        advice = suggestion(name, [*known, *also_known])
        raise UserError(f"{key} cannot be {name}. {advice} If it is a plug-in, {HOW_TO_LOAD}.")
    return known[name]


def _redefines(part: Part, earlier: Part) -> bool:
    """Return whether `part` is the same definition as `earlier`, registered a second time.

    That happens when a notebook's cell runs twice, or when a plug-in file is also installed as a package.
    """
    first, second = ((each.__module__, getattr(each, "__qualname__", each)) for each in (part.code, earlier.code))
    return first == second or part.fingerprint == earlier.fingerprint != ""


def _as_text(value: object) -> str:
    """Convert a value that JSON cannot hold to text: an enum's name, or else `str(value)`."""
    return value.name if isinstance(value, Enum) else str(value)
