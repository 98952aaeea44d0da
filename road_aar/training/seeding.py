"""Seeds torch's random number generator for training."""

import zlib

import numpy as np
import torch

from road_aar.config.base import BaseConfig


def seed_torch(config: BaseConfig, *moment: int) -> None:
    """Seed torch's global generator from the config's seed, its classes and `moment`, such as a step and a rank.

    Reseeding for each model at each step makes a model train identically alone and beside other models.
    """
    entropy = [config.train.seed, zlib.crc32(" ".join(config.classes).encode()), len(moment), *moment]
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
