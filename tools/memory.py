"""Estimate the peak memory of a training step for each kind of member of `paper`: `python -m tools.memory`.

It runs on fake tensors, so it needs neither a GPU nor that much memory. It counts tensors, but not the workspace of
kernels or the allocator's overhead.
"""

import argparse
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode

from road_aar.augment.targets import MASK_EVERY, Targets
from road_aar.cli.messages import table
from road_aar.config.video import Config
from road_aar.ensemble.recipe import load_recipe
from road_aar.models.activation_checkpointing import saved_activation_bytes
from road_aar.models.batch_norm_folding import fold_batch_norm
from road_aar.models.build import build_model
from road_aar.models.losses import action_slot_losses
from road_aar.runtime import devices
from road_aar.runtime.peak_memory import PeakMemory


def step_gigabytes(config: Config, card_gigabytes: float) -> tuple[float, bool]:
    """Return the estimated peak gigabytes of one training step, and whether it uses activation checkpointing.

    The step runs in bfloat16 with a GPU's limit on pixels per pass. Checkpointing is on if the activations would
    fill over half of a GPU with `card_gigabytes`. The total includes five branches' weights and optimizer state.
    """
    clips, length = config.train.batch_size, config.input.frames
    model = build_model(config)
    trunk, trainable = (
        fold_batch_norm(model.trunk, model.backbone),
        [each for each in model.parameters() if each.requires_grad],
    )
    gpu_pixels = devices.pixels_per_pass(torch.device("cuda"))
    with FakeTensorMode(allow_non_fake_inputs=True), patch.object(devices, "pixels_per_pass", lambda _: gpu_pixels):
        with torch.autocast("cpu", torch.bfloat16):
            clip = torch.empty(1, length, *config.input.size, 3, dtype=torch.uint8)
            recompute = clips * saved_activation_bytes(model, clip) > 1e9 * card_gigabytes / 2
        model.set_recompute(recompute)
        with PeakMemory() as memory:
            frames, masks = clip.repeat(clips, 1, 1, 1, 1), torch.empty(clips, length // MASK_EVERY, 32, 96)
            targets = Targets(torch.empty(clips, 64, dtype=torch.bool), torch.empty(clips).long(), masks, masks)
            with torch.autocast("cpu", torch.bfloat16):
                features = trunk.forward_in_chunks(frames)
                prediction = model(frames, features)
            torch.autograd.grad(
                action_slot_losses(prediction, targets, model.class_columns, frames=length).totals.sum(), trainable
            )
    # Five branches train together, each with its weights and AdamW's two moments.
    state = 5 * sum(each.nbytes * (3 if each.requires_grad else 1) for each in model.parameters())
    return (memory.peak + state) / 1e9, recompute


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", type=float, default=24, help="the GPU's gigabytes (default: %(default)s)")
    card = parser.parse_args().card
    members = [member for member in load_recipe("paper").members if member.branch == "standard"]
    print(table([["member", "GB", "checkpointing"], *([m.name, *step_gigabytes(m.config, card)] for m in members)]))


if __name__ == "__main__":
    main()
