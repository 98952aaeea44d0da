"""Refusing to fall back to the CPU on a machine whose GPU torch cannot use. Training would take weeks, unnoticed."""

import os
import shutil
import subprocess
from functools import cache

import torch

from road_aar.errors import UserError

_ASK_FOR_CPU = 'To use the CPU, set CUDA_VISIBLE_DEVICES="" or, on Windows, CUDA_VISIBLE_DEVICES=-1.'
_OTHER_BUILD = "install a build of torch that suits it, from pytorch.org/get-started"


@cache
def require_usable_gpu() -> None:
    """Passes where there is no NVIDIA GPU, or where the user or a scheduler has hidden all of them."""
    if torch.cuda.is_available():
        try:
            torch.ones(1, device="cuda").add_(1).item()
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            advice = "Free its memory" if "out of memory" in cause else f"If the card is old, {_OTHER_BUILD}"
            raise UserError(
                f"torch {torch.__version__} cannot run on the GPU: {cause}. {advice}. {_ASK_FOR_CPU}"
            ) from error
    elif os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1", "NoDevFiles") and (gpu := _listed_gpu()):
        cause = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        raise UserError(
            f"This machine has a GPU ({gpu}), but torch {torch.__version__}, which {cause}, cannot use it. "
            f"Check CUDA_VISIBLE_DEVICES, update the driver, or {_OTHER_BUILD}. {_ASK_FOR_CPU}"
        )


def _listed_gpu() -> str:
    """The first GPU's name and driver version, or nothing."""
    if not (program := shutil.which("nvidia-smi")):
        return ""
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return "" if answer.returncode else answer.stdout.partition("\n")[0].replace(", ", ", driver ")
