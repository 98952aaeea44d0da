"""Weights from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from road_aar.errors import UserError


def hub_file(repository: str, name: str, without_network: str = "") -> Path:
    """A file from the hub's cache, downloaded once. A cached one is never refreshed, so all members start alike.

    `without_network` is the advice that an error gives, if that is not to pass the file as `model.weights`.
    """
    page = f"https://huggingface.co/{repository}"
    local = without_network or f"download {name} yourself and pass model.weights=FILE"
    try:
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except errors.GatedRepoError as error:
        raise UserError(
            f"{repository} is gated. Accept its terms at {page}, run `hf auth login` and try again; or {local}."
        ) from error
    except Exception as error:  # the hub client passes on the errors of whichever HTTP library it uses
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UserError(f"Cannot download from {page} ({reason}). Check the network, or {local}.") from error
