"""Lists the settings that a sweep compares: each named row of a file, with every combination of the `--vary` values."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path

from road_aar.config import yaml_layers
from road_aar.config.yaml_layers import Layer
from road_aar.errors import UserError
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_SWEEP_RUNS

_LONGEST_FOLDER_NAME = 80


@dataclass
class Setting:
    """One configuration that a sweep compares: a named row's changes, plus one value for each varied key."""

    row_name: str = ""
    row_changes: Layer = field(default_factory=dict)
    varied: dict[str, str] = field(default_factory=dict)  # each key of `--vary`, with its value as it was typed

    @property
    def overrides(self) -> list[str]:
        """Return the varied values as `key=value` overrides."""
        return [f"{key}={value}" for key, value in self.varied.items()]

    @property
    def name(self) -> str:
        """Return the setting's display name: its row's name and its overrides, or `config` if it has neither."""
        return " ".join(filter(None, [self.row_name, *self.overrides])) or "config"

    @property
    def folder_name(self) -> str:
        """Return the setting's name in a form that is safe for a folder, such as `head.kind-pooled`.

        A short hash is appended if the name had to be shortened or altered beyond replacing `=` and spaces.
        """
        plain = self.name.replace("=", "-").replace(" ", "_")
        safe = re.sub(r"[^a-z0-9_.-]+", "_", plain.lower())[:_LONGEST_FOLDER_NAME].lstrip(".-")
        return safe if safe == plain else f"{safe}-{fingerprint(self.name)[:6]}"


def sweep_settings(vary: Sequence[str], rows: Mapping[str, Layer] | None = None) -> list[Setting]:
    """Return a `Setting` for each of `rows` combined with every combination of the values in `vary`.

    `vary` has entries like `train.lr=1e-3,3e-3`. The first setting, which is the baseline, has the first row and the
    first value of each key.
    """
    values: dict[str, list[str]] = {}
    for word in vary:
        key, _, listed = (part.strip() for part in word.partition("="))
        if key in values:
            raise UserError(f"--vary has {key} twice. List all its values in one --vary.")
        values[key] = _split_values(listed)
        if not key or not all(values[key]):
            raise UserError(f"Cannot read --vary {word}. Write KEY=A,B with no space, as in train.lr=1e-3,3e-3.")
    if len(rows or [None]) * prod(map(len, values.values())) > MAX_SWEEP_RUNS:
        raise UserError(f"The sweep has over {MAX_SWEEP_RUNS} settings, which is the limit.")
    settings = [
        Setting(name, changes, dict(zip(values, combination, strict=True)))
        for name, changes in (rows or {"": {}}).items()
        for combination in product(*values.values())
    ]
    if duplicates := [name for name, count in Counter(each.folder_name for each in settings).items() if count > 1]:
        raise UserError(f"The sweep has the setting {duplicates[0]} twice. List each value, and name each row, once.")
    return settings


def read_rows(path: Path) -> dict[str, Layer]:
    """Read a sweep's `--rows` file, and return each row's config changes by the row's name.

    The file is YAML, with a name for each row, and under it the settings that the row changes, if any.
    """
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check --rows.")
    rows: dict[str, Layer] = {}
    for name, changes in yaml_layers.read_yaml(path).items():
        if not isinstance(name, str):
            raise UserError(f"{path}: YAML reads the name of a row as {name}, and not as text. Put it in quotes.")
        if not isinstance(changes, Mapping | None):
            raise UserError(f"{path}: the row {name} must hold settings, as in `{name}: {{head: {{kind: pooled}}}}`.")
        rows[name] = yaml_layers.unflatten(yaml_layers.flatten(changes or {}))
    return rows


def _split_values(text: str) -> list[str]:
    """Split `text` at the commas that are not inside brackets, braces or quotes, and return the stripped values."""
    values, depth = [""], 0
    for piece in re.findall(r"""'[^']*'|"[^"]*"|.""", text):
        depth += (piece in "[{") - (piece in "]}")
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    return [value.strip() for value in values]
