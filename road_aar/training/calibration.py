"""Re-estimating a pretrained trunk's BatchNorm statistics once, so that the trunk can then stay fixed.

The official code lets these statistics drift all through training. Fixing them keeps the trunk identical
across branches and epochs, and so lets one pass through it serve them all.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from road_aar import hardware, processes
from road_aar.data.clips import Clip
from road_aar.data.windows import windows
from road_aar.errors import UserError
from road_aar.files import fingerprint, write_bytes
from road_aar.models.action_slot import ActionSlot
from road_aar.models.saved import plain_tensors
from road_aar.progress import progress


def load_calibrated_trunk(model: ActionSlot, clips: Sequence[Clip], runs: Path) -> None:
    """Give `model` the calibrated trunk that is stored in `runs`, which the first to need it makes."""
    if not any(isinstance(module, _BatchNorm) for module in model.trunk.modules()):
        return
    config, size = model.config, model.config.input.read_size
    count = min(config.train.calibration_clips, len(clips))
    sample = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))[:count]]
    key = fingerprint(model.trunk_key(), [(clip.id, clip.source(size).stamp) for clip in sample])
    path = runs / "trunk-{}x{}x{}-{}.safetensors".format(*config.input.shape, key)

    def middle_windows() -> Iterable[Tensor]:
        with progress("calibrating the trunk", count, "clip") as bar:
            for source in (clip.source(size) for clip in sample):
                frames = source.read(windows(len(source), config.input.frames, "middle")[0], size)
                yield torch.from_numpy(frames)[None].to(model.own.device)
                bar.update()

    def make() -> bytes:
        with FileLock(runs / f".{path.stem}.lock"):
            if not path.exists():
                with hardware.autocast("fp32", model.own.device):
                    calibrate(model.trunk, middle_windows())
                write_bytes(path, safetensors.torch.save(plain_tensors(model.trunk)))
        return path.read_bytes()

    try:
        model.trunk.load_state_dict(safetensors.torch.load(processes.on_main(make)))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged. Delete it, and it will be made again.") from error


@torch.no_grad()
def calibrate(network: nn.Module, inputs: Iterable[Tensor]) -> None:
    """Set each BatchNorm's statistics to those of all that it sees of `inputs`, which are of one size.

    Full-size clips fit only one at a time, and averaging their variances would miss the variance between
    clips. So moments are pooled, and each clip is normalised by the estimate so far.
    """
    moments: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {}

    def observe(norm: _BatchNorm, arguments: tuple[Tensor, ...]) -> None:
        values = arguments[0]
        moments.setdefault(norm, []).append(torch.var_mean(values, [0, *range(2, values.ndim)], correction=0))
        variances, means = map(torch.stack, zip(*moments[norm], strict=True))
        norm.running_mean, norm.running_var = means.mean(0), variances.mean(0) + means.var(0, correction=0)

    network.eval()
    hooks = [norm.register_forward_pre_hook(observe) for norm in network.modules() if isinstance(norm, _BatchNorm)]
    try:
        for batch in inputs:
            network(batch)
    finally:
        for hook in hooks:
            hook.remove()
