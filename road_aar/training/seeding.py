"""Seeds."""

import zlib

import numpy as np
import torch

from road_aar.config.base import BaseConfig


def seed_torch(config: BaseConfig, *moment: int) -> None:
    """Seed for one model at one moment, so that it learns the same alone as beside others."""
    entropy = [config.train.seed, zlib.crc32(" ".join(config.classes).encode()), len(moment), *moment]
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
