"""Parsing the class names and wildcard patterns that users write, and describing classes in English."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from road_aar.errors import UserError, listing
from road_aar.labels.atomic_activities import ACTIVITIES, CLASSES, COLUMN, CORNERS, ROADS

_SUBJECTS = {
    "C": "a car",
    "C+": "a group of cars",
    "K": "a two-wheeler",
    "K+": "a group of two-wheelers",
    "P": "a pedestrian",
    "P+": "a group of pedestrians",
}
_ROAD_NAMES = {
    "Z1": "the ego's road",
    "Z2": "the road on the right",
    "Z3": "the far road",
    "Z4": "the road on the left",
}
_HEADINGS = {
    (1, 0): "from left to right",
    (-1, 0): "from right to left",
    (0, 1): "away from the ego",
    (0, -1): "towards the ego",
}
_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")  # editors substitute these for a hyphen


def atomic_name(text: str) -> str | None:
    """Return the canonical name of the atomic activity that `text` spells, such as `Z1-Z3:C+`, or None.

    Letter case and spaces are ignored. Action-slot's spellings, `C+:Z1-Z3` and `c+13`, are accepted too.
    """
    name = _normalize(text)
    if agent_first := re.fullmatch(r"([CKBP]\+?):?([ZC]\d-[ZC]\d|\d\d)", name):
        agent, route = agent_first[1].replace("B", "K"), agent_first[2]  # the official code calls two-wheelers b
        if route.isdecimal():
            route = "-".join(("C" if agent.startswith("P") else "Z") + digit for digit in route)
        name = f"{route}:{agent}"
    return name if name in COLUMN else None


def class_name(text: str, custom: Sequence[str] = ()) -> str:
    """Return the canonical name of the `custom` class or atomic activity that `text` spells, in any letter case.

    An unknown name raises a `UserError` that suggests the most similar class.
    """
    normalized = _normalize(text)
    if name := next((name for name in custom if _normalize(name) == normalized), None) or atomic_name(text):
        return name

    def similarity(known: str) -> tuple[float, bool]:
        """Return a sort key for how closely `known` resembles `text`. A matching agent type breaks ties."""
        return difflib.SequenceMatcher(None, normalized[:40], _normalize(known)).ratio(), normalized.endswith(known[5:])

    nearest = max((*custom, *CLASSES), key=similarity)
    hint = "" if custom or similarity(nearest)[0] > 0.6 else " Classes of your own go in a labels.yaml beside the CSV."
    raise UserError(f"there is no activity {text.strip()[:40]}. Did you mean {nearest}?{hint}")


def class_names(text: str, custom: Sequence[str] = ()) -> list[str]:
    """Parse a list of classes separated by spaces, commas, semicolons or bars, and return their canonical names."""
    joined = re.sub(r" ?([-:]) ?| (\+)", r"\1\2", " ".join(text.translate(_DASHES).split()))
    return [class_name(word, custom) for word in re.findall(r"[^\s,;|\[\]'\"]+", joined)]


def matching(pattern: str, classes: Sequence[str] = CLASSES) -> list[str]:
    """Return the `classes` that match a wildcard pattern such as `*:K`.

    Pedestrians go from corner to corner. So if a pattern matches nothing as it is written, a road in it also matches
    the road's two corners. A pattern that matches neither an atomic activity nor one of `classes` raises
    `UserError`.
    """
    normalized = atomic_name(pattern) or _normalize(pattern)
    names = {name for name in (*CLASSES, *classes) if fnmatchcase(_normalize(name), normalized)} or {
        each.name
        for each in ACTIVITIES
        if any(
            fnmatchcase(f"{a}-{b}:{each.agent_type}", normalized)
            for a in _place_and_adjacent_roads(each.origin)
            for b in _place_and_adjacent_roads(each.destination)
        )
    }
    if not names:
        raise UserError(
            f"No activity fits {pattern}. A pattern is a name with *, such as 'Z1-*:C+' or '*:K'. "
            "The agents are C (car), K (two-wheeler) and P (pedestrian), with + for a group. "
            f"The model has {listing(classes, 20)}."
        )
    return [name for name in classes if name in names]


def matching_any(patterns: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Return the `classes` that match any of the wildcard patterns, in the order of `classes`.

    With no patterns, return all classes. If patterns are given and no class matches, raise `UserError`.
    """
    names = {name for pattern in patterns for name in matching(pattern, classes)}
    if patterns and not names:
        raise UserError(f"The model has none of those activities. It has {listing(classes, 20)}.")
    return [name for name in classes if name in names or not patterns]


@cache
def in_words(name: str) -> str:
    """Return an English phrase for a class, such as "a car turns left from the far road".

    A custom class gives its own name, with spaces for underscores.
    """
    if name not in COLUMN:
        return name.replace("_", " ")
    origin, destination, agent = ACTIVITIES[COLUMN[name]]
    if origin in CORNERS:
        (x, y), (to_x, to_y) = CORNERS[origin], CORNERS[destination]
        (road,) = _place_and_adjacent_roads(origin) & _place_and_adjacent_roads(destination)
        return f"{_SUBJECTS[agent]} crosses {_ROAD_NAMES[road]}, {_HEADINGS[(to_x - x) // 2, (to_y - y) // 2]}"
    (x, y), (to_x, to_y) = ROADS[origin], ROADS[destination]
    maneuver = {1: "turns left", 0: "goes straight", -1: "turns right"}[y * to_x - x * to_y]
    return f"{_SUBJECTS[agent]} {maneuver} from {_ROAD_NAMES[origin]}"


def _normalize(text: str) -> str:
    """Return `text` in the form used for comparing names: Unicode NFC, upper case, plain hyphens, no whitespace."""
    return "".join(unicodedata.normalize("NFC", text).translate(_DASHES).split()).upper()


def _place_and_adjacent_roads(place: str) -> set[str]:
    """Return a set of `place` itself and, if it is a corner, the two roads that meet there."""
    x, y = CORNERS.get(place, (0, 0))
    return {place} | {road for road, position in ROADS.items() if position in ((x, 0), (0, y))}
