"""Overwrite protection for every output: a command replaces only the kind of file that it writes, and never an input.

A file's kind is recognised from its content. Where the format alone does not identify it, the command writes its
`signature` into the file.
"""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from road_aar.errors import UserError
from road_aar.storage.files import require_writable

# This many bytes are searched at each end of a file, since that is where formats keep their metadata.
_SEARCHED_BYTES = 2**24


class OutputKind(NamedTuple):
    """A kind of output file: its description for error messages, and a test of whether a file is of this kind."""

    description: str
    matches: Callable[[Path], bool]


def signature(command: str) -> str:
    """Return the sentence that `command` embeds in its output files, so that it can recognise them later."""
    return f"Made by road-aar {command}."


def require_replaceable(path: Path, kind: OutputKind, inputs: Iterable[Path] = ()) -> Path:
    """Check that an output can safely be written to `path`, and return `path`. Call it before doing the work.

    Raise `UserError` if `path` is one of the `inputs`, if it exists and is neither an empty file nor a file of this
    `kind`, or if its folder is not writable. The folder is created if needed.
    """
    if path.exists():
        if any(each.exists() and each.samefile(path) for each in inputs):
            raise UserError(f"{path} is an input of this command, so it is not replaced. Choose another name.")
        if not path.is_file() or (path.stat().st_size and not kind.matches(path)):
            raise UserError(f"{path} exists, and is not {kind.description}. Choose another name, or delete it.")
    require_writable(path.parent)
    return path


def with_checksum(markdown: bytes) -> bytes:
    """Return `markdown` with a comment appended that holds its checksum.

    This is for the model card, which its user is meant to edit. After an edit the checksum no longer matches, so the
    file is not overwritten.
    """
    return markdown + f"\n<!-- {signature('share')} {zlib.crc32(markdown):08x} -->\n".encode()


def _is_unedited(path: Path) -> bool:
    """Return whether a file still matches the checksum that `with_checksum` appended to it."""
    content = path.read_bytes()
    return content == with_checksum(content.rpartition(b"\n<!--")[0])


def _kind_containing(description: str, *texts: str) -> OutputKind:
    """Return an `OutputKind` that matches files with all of `texts` near their start or end."""

    def matches(path: Path) -> bool:
        with path.open("rb") as stream:
            content = stream.read(_SEARCHED_BYTES)
            stream.seek(max(len(content), os.fstat(stream.fileno()).st_size - _SEARCHED_BYTES))
            content += stream.read()
        return all(text.encode() in content for text in texts)

    return OutputKind(description, matches)


def _kind_signed_by(command: str, noun: str) -> OutputKind:
    """Return an `OutputKind` that matches files with the signature of `command`. `noun` starts its description."""
    return _kind_containing(f"{noun} that `road-aar {command}` wrote", signature(command))


def _zip_kind(description: str, names: set[str], entry: str, test: Callable[[bytes], bool]) -> OutputKind:
    """Return an `OutputKind` that matches zip files with exactly these `names`, whose `entry` passes `test`.

    `test` receives only the first `_SEARCHED_BYTES` of the entry.
    """

    def matches(path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return set(archive.namelist()) == names and test(archive.open(entry).read(_SEARCHED_BYTES))
        except zipfile.BadZipFile, EOFError, RuntimeError:
            return False

    return OutputKind(description, matches)


SCORES = _zip_kind(
    "a scores file that road-aar wrote",
    {"ids.npy", "classes.npy", "scores.npy", "about.npy"},
    "about.npy",
    lambda content: "format_version".encode("utf-32-le") in content,
)
# NumPy's own pickles name its core module, and the pickle in our submission does not.
SUBMISSION = _zip_kind(
    "a submission that road-aar wrote",
    {"prediction_results.pkl"},
    "prediction_results.pkl",
    lambda content: b"\x05numpy" in content and b"multiarray" not in content and b"core.numeric" not in content,
)
REPORT = _kind_containing("a report that road-aar wrote", "<title>road-aar report</title>")
METRICS = _kind_containing("the metrics of `road-aar run`", '"label_sha256"', '"levels"', '"members"')
FUSED_RECIPE = _kind_containing("the recipe of `road-aar run`", "backbones:", "\nfusion:", "\nstudent:", "\nfitted_on:")
FITTED_RECIPE = _kind_signed_by("fit", "a recipe")
AVERAGED_MODEL = _kind_signed_by("average", "a model")
IMPORTED_MODEL = _kind_signed_by("import-checkpoint", "a model")
EXPORTED_MODEL = _kind_signed_by("export", "a file")
SHARED_MODEL = _kind_signed_by("share", "a model")
MODEL_CARD = OutputKind("a model card as `road-aar share` left it", _is_unedited)
PREVIEW = _kind_signed_by("preview", "a picture")
ATTENTION_VIDEO = _kind_signed_by("recognize", "a video")
CUT = _kind_signed_by("search", "a video")
HITS_PAGE = _kind_signed_by("search", "a page")
LABELLING_FILE = _kind_signed_by("search", "a file for Label Studio")
