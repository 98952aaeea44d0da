"""Downloading weights and shared models from the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from road_aar.errors import UserError


def hub_file(repository: str, name: str, offline_advice: str = "") -> Path:
    """Return the local path of a file in a hub repository, downloading it only if it is not cached.

    A cached file is never refreshed, so all members of an ensemble start from the same weights. If the download
    fails, the error suggests `offline_advice`, or by default passing the file as `model.weights`.
    """
    with _hub_errors_as_user_errors(
        repository, offline_advice or f"download {name} yourself and pass model.weights=FILE"
    ):
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


@cache
def shared_file(repository: str, name: str, revision: str | None) -> Path:
    """Return the local path of a file of a shared road-aar model on the hub, downloading it if it is new or changed.

    Unlike `hub_file`, this checks for updates, once per process, because the author may replace the file. If the hub
    cannot be reached, the cached copy is used.
    """
    with _hub_errors_as_user_errors(repository, f"download {name} yourself and give its path"):
        try:
            return Path(hf_hub_download(repository, name, revision=revision))
        except errors.RemoteEntryNotFoundError as error:
            raise UserError(f"hf://{repository} has no {name}, so it is not a road-aar model.") from error


@contextmanager
def _hub_errors_as_user_errors(repository: str, workaround: str) -> Iterator[None]:
    """Turn any error in the block into a `UserError` that explains the failed download and suggests `workaround`."""
    page = f"https://huggingface.co/{repository}"
    try:
        yield
    except UserError:
        raise
    except errors.GatedRepoError as error:
        raise UserError(
            f"{repository} is gated. Accept its terms at {page}, run `hf auth login` and try again; or {workaround}."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UserError(
            f"There is no {page}, or it is private. Check its name, or run `hf auth login`; or {workaround}."
        ) from error
    except Exception as error:  # the hub client passes on the errors of whichever HTTP library it uses
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UserError(f"Cannot download from {page} ({reason}). Check the network, or {workaround}.") from error
