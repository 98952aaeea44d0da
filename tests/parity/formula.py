"""Weights and inputs made from a formula, so that parity cases need no large files."""

import zlib

import numpy as np


def weight(name: str, shape: list[int], seed: int) -> np.ndarray:
    """The value of one state-dict entry."""
    rng = np.random.RandomState((zlib.crc32(name.encode()) + seed) % 2**32)
    leaf = name.rsplit(".", 1)[-1]
    if leaf == "num_batches_tracked":
        return np.zeros(shape, np.int64)
    if leaf == "grid":  # a constant of the architecture: (t, y, x) in 0..1, then their complements
        axes = np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in shape[1:4]), indexing="ij"), -1)
        value = np.concatenate([axes, 1 - axes], -1)[None]
    elif leaf == "running_var" or (len(shape) == 1 and leaf in ("weight", "gamma")):
        value = rng.uniform(0.5, 1.5, shape)
    elif len(shape) == 1:
        value = 0.1 * rng.standard_normal(shape)
    elif leaf in ("slots", "pos_embed", "cls_token"):
        value = rng.standard_normal(shape)
    else:
        value = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return value.astype(np.float32)


def clip(frames: int, height: int, width: int, seed: int) -> np.ndarray:
    """A uint8 RGB clip, (T, H, W, 3), of random 16-pixel blocks whose contrast varies by frame."""
    rng = np.random.RandomState(seed)
    blocks = rng.uniform(size=(frames, height // 16, width // 16, 3)) * rng.uniform(0.2, 1, (frames, 1, 1, 3))
    return (255 * blocks).astype(np.uint8).repeat(16, 1).repeat(16, 2)


def background(seed: int) -> np.ndarray:
    """Background masks, (4, 32, 96) with 1 on background, for frames 0, 4, 8 and 12."""
    return (np.random.RandomState(seed).uniform(size=(4, 32, 96)) < 0.6).astype(np.float32)
