"""Activities as people write and read them: names, patterns and words."""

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
_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")  # what editors put in place of a hyphen


def atomic_name(text: str) -> str | None:
    """The atomic activity that `text` names, if any.

    Letter case and spaces make no difference. Action-slot's spellings, `C+:Z1-Z3` and `c+13`, are read too.
    """
    name = _tidy(text)
    if agent_first := re.fullmatch(r"([CKBP]\+?):?([ZC]\d-[ZC]\d|\d\d)", name):
        agent, route = agent_first[1].replace("B", "K"), agent_first[2]  # the official code calls two-wheelers b
        if route.isdecimal():
            route = "-".join(("C" if agent.startswith("P") else "Z") + digit for digit in route)
        name = f"{route}:{agent}"
    return name if name in COLUMN else None


def class_name(text: str, custom: Sequence[str] = ()) -> str:
    """The atomic activity or the `custom` class that `text` names, in any letter case."""
    tidy = _tidy(text)
    if name := next((name for name in custom if _tidy(name) == tidy), None) or atomic_name(text):
        return name

    def nearness(known: str) -> tuple[float, bool]:
        """Among equally near names, the one with the same agent is likelier meant."""
        return difflib.SequenceMatcher(None, tidy[:40], _tidy(known)).ratio(), tidy.endswith(known[5:])

    nearest = max((*custom, *CLASSES), key=nearness)
    hint = "" if custom or nearness(nearest)[0] > 0.6 else " Classes of your own go in a labels.yaml beside the CSV."
    raise UserError(f"there is no activity {text.strip()[:40]}. Did you mean {nearest}?{hint}")


def class_names(text: str, custom: Sequence[str] = ()) -> list[str]:
    """The classes in a list that spaces, commas, semicolons or bars separate."""
    joined = re.sub(r" ?([-:]) ?| (\+)", r"\1\2", " ".join(text.translate(_DASHES).split()))
    return [class_name(word, custom) for word in re.findall(r"[^\s,;|\[\]'\"]+", joined)]


def matching(pattern: str, classes: Sequence[str] = CLASSES) -> list[str]:
    """The `classes` that a pattern such as `*:K` stands for.

    Pedestrians go from corner to corner, so in a pattern that only they could fit, a road stands for its corners.
    """
    tidy = atomic_name(pattern) or _tidy(pattern)
    names = {name for name in (*CLASSES, *classes) if fnmatchcase(_tidy(name), tidy)} or {
        each.name
        for each in ACTIVITIES
        if any(
            fnmatchcase(f"{a}-{b}:{each.agent}", tidy) for a in _beside(each.origin) for b in _beside(each.destination)
        )
    }
    if not names:
        raise UserError(
            f"No activity fits {pattern}. A pattern is a name with *, such as 'Z1-*:C+' or '*:K'. "
            f"The model has {listing(classes, 20)}."
        )
    return [name for name in classes if name in names]


def matching_any(patterns: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The `classes` that fit any of the patterns, in their order. With no pattern, all of them."""
    names = {name for pattern in patterns for name in matching(pattern, classes)}
    if patterns and not names:
        raise UserError(f"The model has none of those activities. It has {listing(classes, 20)}.")
    return [name for name in classes if name in names or not patterns]


@cache
def in_words(name: str) -> str:
    """A class as a phrase, such as "a car turns left from the far road"."""
    if name not in COLUMN:
        return name.replace("_", " ")
    origin, destination, agent = ACTIVITIES[COLUMN[name]]
    if origin in CORNERS:
        (x, y), (to_x, to_y) = CORNERS[origin], CORNERS[destination]
        (road,) = _beside(origin) & _beside(destination)
        return f"{_SUBJECTS[agent]} crosses {_ROAD_NAMES[road]}, {_HEADINGS[(to_x - x) // 2, (to_y - y) // 2]}"
    (x, y), (to_x, to_y) = ROADS[origin], ROADS[destination]
    manoeuvre = {1: "turns left", 0: "goes straight", -1: "turns right"}[y * to_x - x * to_y]
    return f"{_SUBJECTS[agent]} {manoeuvre} from {_ROAD_NAMES[origin]}"


def _tidy(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).translate(_DASHES).split()).upper()


def _beside(place: str) -> set[str]:
    """A place, and if it is a corner, its two roads."""
    x, y = CORNERS.get(place, (0, 0))
    return {place} | {road for road, position in ROADS.items() if position in ((x, 0), (0, y))}
