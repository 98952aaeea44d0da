"""Which files of a folder are its frames, in which order, and with which numbers."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

from road_aar.errors import UserError, listing

log = logging.getLogger(__name__)

# Names that start with a dot, such as macOS's `._1.jpg`, are not frames.
_IMAGE = re.compile(r"(?!\.)(\D*\d.*)\.(?:jpe?g|png)", re.IGNORECASE)
_COPY_MARK = re.compile(r"(?: - copy| copy)?(?: ?\(\d+\))?$| copy \d+$", re.IGNORECASE)
_INTEGER, _DECIMAL = re.compile(r"(\d+)"), re.compile(r"(\d+(?:\.\d+)?)")
_MOST_CAMERAS = 8

type Pieces = list[str]  # of a name: text and numbers in turn


def numbered_frames(names: Iterable[str], folder: object) -> dict[int, str]:
    """The frames in the natural order of their whole names, by the number that matches them to masks."""
    stems = {name: match[1] for name in names if (match := _IMAGE.fullmatch(name))}
    if all(stem.isdecimal() for stem in stems.values()):  # the usual case, and many times faster
        frames = dict(sorted((int(stem), name) for name, stem in stems.items()))
        if len(frames) == len(stems):
            return frames
    known = set(stems.values())
    originals = {
        name: stem for name, stem in stems.items() if (base := _COPY_MARK.sub("", stem)) == stem or base not in known
    }
    number = _DECIMAL if _has_fractions(originals.values()) else _INTEGER
    pieces = _without_strays({name: number.split(stem.casefold()) for name, stem in originals.items()}, folder)
    ordered = sorted(
        pieces, key=lambda name: [Decimal(each) if odd % 2 else each for odd, each in enumerate(pieces[name])]
    )
    _require_one_sequence(ordered, pieces, folder)
    return dict(zip(_numbers([pieces[name][1::2] for name in ordered]), ordered, strict=True))


def _has_fractions(stems: Iterable[str]) -> bool:
    """Whether 1.25 comes before 1.5, as among seconds. Among counters, such as 1.9 and 1.10, it does not."""
    fractions = [digits for stem in stems for digits in re.findall(r"\d\.(\d+)", stem)]
    return bool(fractions) and not any(len(digits) > 1 and digits.endswith("0") for digits in fractions)


def _without_strays(pieces: dict[str, Pieces], folder: object) -> dict[str, Pieces]:
    """If most names follow one pattern, the others are such as `thumbnail1.jpg`."""
    ((pattern, count),) = Counter(tuple(each[::2]) for each in pieces.values()).most_common(1)
    if not 2 / 3 * len(pieces) < count < len(pieces):
        return pieces
    strays = sorted(name for name, each in pieces.items() if tuple(each[::2]) != pattern)
    log.warning("In %s, %s are not named like the frames, and are passed over.", folder, listing(strays, 3))
    return {name: each for name, each in pieces.items() if name not in strays}


def _require_one_sequence(ordered: list[str], pieces: dict[str, Pieces], folder: object) -> None:
    """Refuse names that differ only in their text, or in a camera's number, such as `cam0_7` and `cam1_7`."""
    numbers = [tuple(map(Decimal, pieces[name][1::2])) for name in ordered]
    keys: list[list[object]] = [list(numbers)]
    for field in range(min(map(len, numbers))):
        values, others = {each[field] for each in numbers}, [each[:field] + each[field + 1 :] for each in numbers]
        follows_a_word = pieces[ordered[0]][2 * field][-1:].isalpha()
        if follows_a_word and len(values) <= _MOST_CAMERAS and 1 < len(values) < len(set(others)):
            keys.append(list(others))
    for of_names in keys:
        first: dict[object, str] = {}
        for key, name in zip(of_names, ordered, strict=True):
            if first.setdefault(key, name) != name:
                raise UserError(
                    f"{folder} has two images of one number: {first[key]} and {name}. Keep one sequence in a folder."
                )


def _numbers(fields: list[list[str]]) -> list[int]:
    """The one number that differs between the names; or all of a name's digits; or else each name's place."""
    columns = [column for column in zip(*fields, strict=False) if len(set(column)) > 1] or [
        tuple(each[-1] for each in fields)
    ]
    texts = columns[0] if len(columns) == 1 else ["".join(each) for each in fields]
    numbers = [int(text.replace(".", "")) for text in texts]
    return numbers if len(set(numbers)) == len(numbers) else list(range(len(fields)))
