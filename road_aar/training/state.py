"""Reads and writes the training state that a run resumes from. The previous state is kept as a backup."""

import io
import logging
import zipfile
from typing import Any

import torch

from road_aar.errors import UserError
from road_aar.runtime import distributed
from road_aar.storage.files import write_bytes
from road_aar.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


def write_state(run: RunFolder, state: dict[str, Any]) -> None:
    """Write `state` atomically to the run's state file, and keep the previous state as a backup."""
    stream = io.BytesIO()
    torch.save(state, stream)
    write_bytes(run.state_file, stream.getbuffer(), backup_path=run.earlier_state_file)


def read_state(run: RunFolder) -> dict[str, Any]:
    """Load the run's newest intact training state onto the CPU. Raise a `UserError` if all are damaged.

    If the backup has to be used, a warning is logged and the damaged file is deleted.
    """
    for path in run.state_files():
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch does not check the checksums that it writes
                    raise ValueError
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # a damaged file fails in many ways
            continue
        if path != run.state_file:
            log.warning("%s is damaged or missing, so training resumes from %s.", run.state_file, path.name)
            # The next save would otherwise keep the damaged file as the backup, in place of the intact one.
            distributed.on_main(lambda: run.state_file.unlink(missing_ok=True))
        return state
    raise UserError(
        f"{run.state_files()[0]} is damaged, so training cannot resume. "
        "Restore it, or delete the state files to train from the start."
    )
