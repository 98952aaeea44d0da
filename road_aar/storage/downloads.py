"""Downloading a published file over HTTP."""

import hashlib
import logging
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from road_aar.errors import UserError
from road_aar.storage.files import write_bytes

log = logging.getLogger(__name__)


def download_once(url: str, path: Path, *, advice: str, sha256: str | None = None) -> Path:
    """Download `url` to `path` unless that file already exists, and return `path`.

    A new download is checked against `sha256`, if given; an existing file is not. `advice` ends the error message,
    and should tell the user how to get the file without a network.
    """
    if path.is_file():
        return path
    log.info("Downloading %s", url)
    try:
        with urlopen(url, timeout=30) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise UserError(f"Cannot download {url} ({error}). {advice}") from error
    if sha256 and hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(f"The download of {url} has the wrong checksum. {advice}")
    write_bytes(path, content)
    return path
