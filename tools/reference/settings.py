"""The reference of the settings, from the `doc` of each field of the config dataclasses."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

from road_aar.config import video
from road_aar.config.base import LOOP_CHOICES, LOOP_RANGES, BaseConfig, Choices, Ranges
from road_aar.events import config as events
from tools.reference.markdown import prose, table

_NO_REAL_LIMIT = 100_000  # An upper bound of this size or more only catches absurd values, and is not shown.


def settings_page() -> list[str]:
    """Return the blocks of settings.md: a table for each section of the video config and of the event config."""
    return [
        "# Settings",
        "Give a setting on the command line as `key=value`, or in a YAML file, under its section. The defaults below "
        "apply where the [config that you name](../configuration.md#settings) sets nothing else.",
        "## Video models",
        *_sections(video.Config(), video.RANGES, video.CHOICES),
        "## Event models",
        "These are the settings of [`road-aar events train`](../events.md#for-events).",
        *_sections(events.EventConfig(), events.RANGES, events.CHOICES),
    ]


def _sections(config: BaseConfig, ranges: Ranges, choices: Choices) -> list[str]:
    """Return a heading, a description and a table of the keys for each section of a config."""
    ranges, choices = {**LOOP_RANGES, **ranges}, {**LOOP_CHOICES, **choices}
    blocks = []
    for section in fields(config):
        values = getattr(config, section.name)
        blocks.append(f"### `{section.name}`")
        if section.doc:  # Such a section has no fixed keys for the user to set.
            blocks.append(prose(section.doc))
            continue
        rows = []
        for setting in fields(values):
            key, default = f"{section.name}.{setting.name}", _as_yaml(getattr(values, setting.name))
            meaning = prose(_description(type(values), setting.name))
            rows.append([f"`{key}`", f"`{default}`", _allowed(key, ranges, choices), meaning])
        blocks += [prose(values.__doc__), table(["Key", "Default", "Allowed", "Meaning"], rows)]
    return blocks


def _description(section: type, name: str) -> str:
    """Return a field's `doc`. A subclass that only changes the field's default inherits the description."""
    for each in filter(is_dataclass, section.__mro__):
        for setting in fields(each):
            if setting.name == name and setting.doc:
                return setting.doc
    raise ValueError(f"{section.__name__}.{name} has no description. Declare it with field(doc=...).")


def _as_yaml(value: Any) -> str:
    return json.dumps(value).replace('"', "")


def _allowed(key: str, ranges: Ranges, choices: Choices) -> str:
    """Describe the choices or the range that a setting is validated against, or return "" if it has neither."""
    if key in choices:
        return ", ".join(f"`{each}`" for each in choices[key])
    if key not in ranges:
        return ""
    low, high = ranges[key]
    return f"{low:g} or more" if high >= _NO_REAL_LIMIT else f"{low:g} to {high:g}"
