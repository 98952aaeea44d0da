"""Finds a saved model's file from a run folder, a shared folder, a built-in name or a hub address."""

import re
from pathlib import Path

from road_aar.errors import UserError
from road_aar.storage.run_folder import RunFolder

# These trained models ship in the package. Their names are accepted wherever the path of a saved model is.
BUILT_IN_MODELS = {"tracks": Path(__file__).parents[1] / "tracks" / "tracks.safetensors"}
SHARED_MODEL = "model.safetensors"  # the model's file name in a folder that `share` wrote, and on the hub
# One slash is accepted too, because `Path` collapses `hf://` to `hf:/`.
_HUB_MODEL = re.compile(r"hf:[/\\]+(?P<owner>[\w.-]+)[/\\](?P<name>[\w.-]+)(@(?P<revision>[\w.-]+))?/?")


def is_on_hub(name: str) -> bool:
    """Return whether `name` has the form of a Hugging Face hub address (`hf://...`). The hub is not contacted."""
    return name.startswith(("hf:/", "hf:\\"))


def named_model(name: str, beside: Path = Path()) -> Path | None:
    """Return the model file for `hf://owner/name` or for a built-in name such as `tracks`, and otherwise None.

    A model on the hub is downloaded. If the folder `beside` has a run folder called `tracks`, that takes precedence
    over the built-in model, so the result is None.
    """
    if not is_on_hub(name):
        return None if RunFolder(beside / name).config_file.exists() else BUILT_IN_MODELS.get(name)
    if not (parts := _HUB_MODEL.fullmatch(name)):
        raise UserError(f"Cannot read {name}. Write hf://owner/name, or hf://owner/name@revision.")
    from road_aar.storage.hub import shared_file

    return shared_file(f"{parts['owner']}/{parts['name']}", SHARED_MODEL, parts["revision"])


def is_model_folder(path: Path) -> bool:
    """Return whether `path` is a run folder, or a folder that `road-aar share` wrote."""
    return RunFolder(path).config_file.is_file() or (path / SHARED_MODEL).is_file()


def resolve_model_file(path: Path) -> Path:
    """Resolve what the user gave as a model to the path of its safetensors file.

    A hub address or a built-in name goes through `named_model`. A run folder gives its last saved epoch, and a
    folder that `share` wrote gives its model. Any other path that is not a folder is returned unchanged, even if it
    does not exist.
    """
    if named := named_model(str(path)):
        return named
    if (path / SHARED_MODEL).is_file() and not RunFolder(path).kept_epochs():
        return path / SHARED_MODEL
    if not path.is_dir():
        return path
    run = RunFolder(path)
    if not run.kept_epochs():
        raise UserError(f"{path} has no saved model. Give one model's run folder, once it has trained an epoch.")
    return run.model_file(run.kept_epochs()[-1])
