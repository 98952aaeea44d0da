"""Reading the raw metadata of a saved model's safetensors file. `models/card.py` interprets it."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from road_aar.errors import UserError

FORMAT_VERSION = 2
# This advice ends the error message about a damaged model file.
RESTORE_ADVICE = (
    "Restore it; or, if it is a run folder's newest model, delete it and repeat the command that trained it."
)
_COMMANDS = {"video": "road-aar predict", "events": "road-aar events evaluate"}


def is_saved_model(path: Path) -> bool:
    """Return whether `path` is a model that road-aar saved, and not another safetensors file or an unreadable one."""
    try:
        with safe_open(path, "numpy") as stream:
            return "road_aar" in (stream.metadata() or {})
    except OSError, SafetensorError:
        return False


def read_metadata(path: Path, kind: str) -> dict[str, str]:
    """Return the metadata of a saved model, without loading its weights.

    Raise `UserError` unless the file is a road-aar model of this `kind` (`video` or `events`), in a format version
    that this release reads.
    """
    if not path.is_file():
        raise UserError(f"There is no model {path}. Give a run folder or a .safetensors file.")
    try:
        with safe_open(path, "numpy") as stream:
            metadata = stream.metadata() or {}
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short, or is not a saved model ({error}). {RESTORE_ADVICE} "
            "An official Action-slot file needs `road-aar import-checkpoint` first."
        ) from error
    version = metadata.get("format_version", "")
    if not version.isdecimal() or not {"kind", "config", "lineage", "epoch", "digest"} <= metadata.keys():
        raise UserError(f"{path} is not a road-aar model. A backbone's weights are given as model.weights=FILE.")
    if int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade road-aar."
        )
    if (found := metadata["kind"]) != kind:
        raise UserError(f"{path} is a model for {found}, not for {kind}. `{_COMMANDS.get(found)}` takes it.")
    return metadata
