"""Activities as people write and read them: names, patterns and words."""

import difflib
import re
from fnmatch import fnmatchcase

from road_aar.errors import UserError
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


def activity_name(text: str) -> str:
    """The class that `text` names, in any letter case and with any spaces."""
    name = _tidy(text)
    if name not in COLUMN:
        # Among equally near names, the one with the same agent is likelier meant.
        def nearness(known: str) -> tuple[float, bool]:
            return difflib.SequenceMatcher(None, name[:20], known).ratio(), name.endswith(known[5:])

        raise UserError(f"there is no activity {text.strip()[:40]}. Did you mean {max(CLASSES, key=nearness)}?")
    return name


def activity_names(text: str) -> list[str]:
    """The classes in a list that spaces, commas, semicolons or bars separate."""
    joined = re.sub(r" ?([-:]) ?| (\+)", r"\1\2", " ".join(text.translate(_DASHES).split()))
    return [activity_name(word) for word in re.findall(r"[^\s,;|\[\]'\"]+", joined)]


def matching(pattern: str) -> list[str]:
    """The classes that a pattern such as `*:K` stands for.

    Pedestrians go from corner to corner, so in a pattern that only they could fit, a road stands for its corners.
    """
    tidy = _tidy(pattern)
    names = [name for name in CLASSES if fnmatchcase(name, tidy)] or [
        each.name
        for each in ACTIVITIES
        if any(
            fnmatchcase(f"{a}-{b}:{each.agent}", tidy) for a in _beside(each.origin) for b in _beside(each.destination)
        )
    ]
    if not names:
        raise UserError(f"No activity fits {pattern}. A pattern is a name with *, such as 'Z1-*:C+' or '*:K'.")
    return names


def in_words(name: str) -> str:
    origin, destination, agent = ACTIVITIES[COLUMN[name]]
    if origin in CORNERS:
        (x, y), (to_x, to_y) = CORNERS[origin], CORNERS[destination]
        (road,) = _beside(origin) & _beside(destination)
        return f"{_SUBJECTS[agent]} crosses {_ROAD_NAMES[road]}, {_HEADINGS[(to_x - x) // 2, (to_y - y) // 2]}"
    (x, y), (to_x, to_y) = ROADS[origin], ROADS[destination]
    manoeuvre = {1: "turns left", 0: "goes straight", -1: "turns right"}[y * to_x - x * to_y]
    return f"{_SUBJECTS[agent]} {manoeuvre} from {_ROAD_NAMES[origin]}"


def _tidy(text: str) -> str:
    return "".join(text.translate(_DASHES).split()).upper()


def _beside(place: str) -> set[str]:
    """A place, and if it is a corner, its two roads."""
    x, y = CORNERS.get(place, (0, 0))
    return {place} | {road for road, position in ROADS.items() if position in ((x, 0), (0, y))}
