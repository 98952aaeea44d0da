"""Refuses to fall back to the CPU on a machine whose GPU torch cannot use.

After a silent fallback, training would take weeks and the user might not notice why.
"""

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
    """Raise `UserError` if the machine has an NVIDIA GPU that torch cannot run on.

    The check passes if there is no such GPU, or if the user or a scheduler has hidden all GPUs.
    """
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
    """Return the name and driver version of the first GPU that `nvidia-smi` lists, or an empty string."""
    if not (program := shutil.which("nvidia-smi")):
        return ""
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return "" if answer.returncode else answer.stdout.partition("\n")[0].replace(", ", ", driver ")
