"""Re-estimates a pretrained trunk's BatchNorm statistics once, so that the trunk can then stay fixed.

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

from road_aar.data.clips import Clip
from road_aar.data.windows import windows
from road_aar.errors import UserError
from road_aar.models.saved import plain_tensors
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
from road_aar.runtime.progress import progress
from road_aar.storage.files import write_bytes
from road_aar.storage.fingerprints import fingerprint


def load_calibrated_trunk(model: VideoModel, clips: Sequence[Clip], runs: Path) -> None:
    """Load a trunk with recalibrated BatchNorm statistics into `model`, from a file in the folder `runs`.

    The first run that needs the file creates it, by calibrating on a sample of `clips`. Later runs reuse it.
    """
    sample, size = sample_of(clips, model.config.train.calibration_clips), model.config.input.read_size
    key = fingerprint(model.trunk_key(), [(clip.id, clip.source(size).fingerprint) for clip in sample])
    path = runs / "trunk-{}x{}x{}-{}.safetensors".format(*model.config.input.shape, key)

    def calibrated_file_bytes() -> bytes:
        """Return the contents of the calibrated trunk's file. If it is missing, calibrate and write it first."""
        with FileLock(runs / f".{path.stem}.lock"):
            if not path.exists():
                with devices.autocast("fp32", model.class_columns.device):
                    calibrate(model.trunk, middle_windows(sample, model, "calibrating the trunk"))
                write_bytes(path, safetensors.torch.save(plain_tensors(model.trunk)))
        return path.read_bytes()

    try:
        model.trunk.load_state_dict(safetensors.torch.load(distributed.on_main(calibrated_file_bytes)))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged. Delete it, and it will be made again.") from error


def sample_of(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Return a random sample of at most `count` clips. Its seed is fixed, so every run gets the same sample."""
    return [clips[index] for index in np.random.default_rng(0).permutation(len(clips))[:count].tolist()]


def middle_windows(clips: Sequence[Clip], model: VideoModel, description: str) -> Iterable[Tensor]:
    """Yield each clip's middle window as (1, T, H, W, 3) uint8 frames on the model's device.

    `description` labels the progress bar.
    """
    input_config = model.config.input
    with progress(description, len(clips), "clip") as bar:
        for source in (clip.source(*input_config.frame_format) for clip in clips):
            frames = source.read(windows(len(source), input_config.window, "middle")[0], input_config.read_size)
            yield torch.from_numpy(frames)[None].to(model.class_columns.device)
            bar.update()


@torch.no_grad()
def calibrate(network: nn.Module, inputs: Iterable[Tensor]) -> None:
    """Replace each BatchNorm layer's running statistics by its mean and variance over all of `inputs`.

    The inputs must be of one size. Full-size clips fit in memory only one at a time, and averaging their variances
    would miss the variance between clips. So the moments are pooled, and each clip is normalised by the estimate so
    far. `network` is left in evaluation mode.
    """
    moments: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {}

    def observe(norm: _BatchNorm, arguments: tuple[Tensor, ...]) -> None:
        """Record the moments of a layer's input, and set its running statistics to the pooled moments so far."""
        values = arguments[0]
        moments.setdefault(norm, []).append(torch.var_mean(values, [0, *range(2, values.ndim)], correction=0))
        variances, means = map(torch.stack, zip(*moments[norm], strict=True))
        norm.running_mean, norm.running_var = means.mean(0), variances.mean(0) + means.var(0, correction=0)

    devices.set_up(network)
    network.eval()
    for dropout in (module for module in network.modules() if isinstance(module, nn.Dropout)):
        dropout.train()  # the later layers were trained with dropout's variance in their statistics
    hooks = [norm.register_forward_pre_hook(observe) for norm in network.modules() if isinstance(norm, _BatchNorm)]
    try:
        for batch in inputs:
            network(batch)
    finally:
        network.eval()
        for hook in hooks:
            hook.remove()
