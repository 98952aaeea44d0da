"""Deciding from their names which files of a folder are frames, how they are ordered, and what their numbers are."""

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
_MAX_CAMERAS = 8

type Pieces = list[str]  # a file name split into alternating text and numbers, starting with text


def numbered_frames(names: Iterable[str], folder: object) -> dict[int, str]:
    """Return a map from frame number to file name for the numbered JPEG and PNG files in `names`, in natural order.

    The number matches a frame to its mask. Duplicates such as `5 (1).jpg` and a few differently named files are
    ignored, and two sequences in one folder raise `UserError`. `folder` is used only in messages.
    """
    stems = {name: match[1] for name in names if (match := _IMAGE.fullmatch(name))}
    if all(stem.isdecimal() for stem in stems.values()):  # the usual case, and many times faster
        frames = dict(sorted((int(stem), name) for name, stem in stems.items()))
        if len(frames) == len(stems):
            return frames
    all_stems = set(stems.values())
    originals = {
        name: stem
        for name, stem in stems.items()
        if (base := _COPY_MARK.sub("", stem)) == stem or base not in all_stems
    }
    number_pattern = _DECIMAL if _has_decimal_fractions(originals.values()) else _INTEGER
    pieces = _without_strays({name: number_pattern.split(stem.casefold()) for name, stem in originals.items()}, folder)
    ordered = sorted(
        pieces, key=lambda name: [Decimal(each) if index % 2 else each for index, each in enumerate(pieces[name])]
    )
    _require_one_sequence(ordered, pieces, folder)
    return dict(zip(_frame_numbers([pieces[name][1::2] for name in ordered]), ordered, strict=True))


def _has_decimal_fractions(stems: Iterable[str]) -> bool:
    """Return whether the names contain dotted numbers that should sort as decimals, with 1.25 before 1.5.

    A trailing zero, as in 1.10, suggests two counters instead, so that 1.9 comes before 1.10.
    """
    fractions = [digits for stem in stems for digits in re.findall(r"\d\.(\d+)", stem)]
    return bool(fractions) and not any(len(digits) > 1 and digits.endswith("0") for digits in fractions)


def _without_strays(pieces: dict[str, Pieces], folder: object) -> dict[str, Pieces]:
    """Return `pieces` without the files that are not named like the rest, such as `thumbnail1.jpg`.

    Files are dropped, with a warning, only if over two thirds of the names follow one pattern.
    """
    ((pattern, count),) = Counter(tuple(each[::2]) for each in pieces.values()).most_common(1)
    if not 2 / 3 * len(pieces) < count < len(pieces):
        return pieces
    strays = sorted(name for name, each in pieces.items() if tuple(each[::2]) != pattern)
    log.warning("In %s, %s are not named like the frames, and are ignored.", folder, listing(strays, 3))
    return {name: each for name, each in pieces.items() if name not in strays}


def _require_one_sequence(ordered: list[str], pieces: dict[str, Pieces], folder: object) -> None:
    """Raise `UserError` if the files seem to belong to more than one sequence of frames.

    That is the case if two names differ only in their text, or only in a camera number, like `cam0_7` and `cam1_7`.
    """
    numbers = [tuple(map(Decimal, pieces[name][1::2])) for name in ordered]
    keys: list[list[object]] = [list(numbers)]
    for field in range(min(map(len, numbers))):
        values, other_fields = {each[field] for each in numbers}, [each[:field] + each[field + 1 :] for each in numbers]
        follows_a_word = pieces[ordered[0]][2 * field][-1:].isalpha()
        if follows_a_word and len(values) <= _MAX_CAMERAS and 1 < len(values) < len(set(other_fields)):
            keys.append(list(other_fields))
    for key_per_name in keys:
        name_by_key: dict[object, str] = {}
        for key, name in zip(key_per_name, ordered, strict=True):
            if name_by_key.setdefault(key, name) != name:
                raise UserError(
                    f"{folder} has two images of one number: {name_by_key[key]} and {name}. "
                    "Keep one sequence in a folder."
                )


def _frame_numbers(fields: list[list[str]]) -> list[int]:
    """Return a unique frame number for each file, given the numeric fields of each file's name.

    If one field varies between the names, that is the number, and if none does, the last field is. If several vary,
    all of a name's digits are concatenated. If the results are not unique, the files are numbered from 0.
    """
    columns = [column for column in zip(*fields, strict=False) if len(set(column)) > 1] or [
        tuple(each[-1] for each in fields)
    ]
    texts = columns[0] if len(columns) == 1 else ["".join(each) for each in fields]
    numbers = [int(text.replace(".", "")) for text in texts]
    return numbers if len(set(numbers)) == len(numbers) else list(range(len(fields)))
