"""ShapeAug and the augmentations that the paper compares it with, for anyone's pipeline. They need only torch.

Each takes counts of shape (T, 2, H, W), or a batch of them, on any device, and returns a new tensor. Each sample
is changed with probability `p`. Without `rng`, the choices follow torch's seed, which differs between workers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.shapes import Shapes, covered, simulate, spans
from road_aar.events.warping import warped

Rng = np.random.Generator


def torch_rng() -> Rng:
    return np.random.default_rng(int(torch.randint(2**62, ())))


def require_histograms(frames: Tensor, *dimensions: int) -> None:
    if frames.ndim not in dimensions or frames.shape[-3] != 2:
        raise ValueError(
            f"Expected {' or '.join(map(str, dimensions))} axes that end in (T, 2, H, W), not {tuple(frames.shape)}."
        )


@dataclass(kw_only=True)
class Transform(ABC):
    p: float = 1.0

    def __call__(self, frames: Tensor, rng: Rng | None = None) -> Tensor:
        require_histograms(frames, 4, 5)
        rng, batch = rng or torch_rng(), (frames if frames.ndim == 5 else frames[None]).float()
        chosen = torch.from_numpy(np.flatnonzero(rng.random(len(batch)) < self.p)).to(frames.device)
        if len(chosen) == len(batch):
            return self.apply(batch, rng).reshape(frames.shape)
        changed = self.apply(batch[chosen], rng) if len(chosen) else batch[:0]
        return batch.index_copy(0, chosen, changed).reshape(frames.shape)

    @abstractmethod
    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        """A changed copy of (B, T, 2, H, W)."""


@dataclass
class ShapeAug(Transform):
    """Moving shapes hide the events behind them, and cause events at their edges (section 3.2 of the paper).

    Args:
        largest, polygons, speed: of the shapes, in pixels; see `Shapes`.
        noise: the share of the simulated events that is dropped.
    """

    largest: float = 30
    polygons: bool = False
    speed: tuple[float, float] | None = None
    noise: float = 0.2

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        samples, steps, _, height, width = batch.shape
        shapes, size = Shapes(self.largest, polygons=self.polygons, speed=self.speed), (height, width)
        poses = simulate(shapes, samples, size, np.arange(steps + 1), rng)
        return with_shapes(batch, covered(*spans(poses, size, size, batch.device), width), self.noise, rng)


def with_shapes(batch: Tensor, cover: Tensor, noise: float, rng: Rng) -> Tensor:
    """`cover`, (B, T + 1, H, W), is where shapes are before and after each step. They are brighter than the scene."""
    before, after = cover[:, :-1], cover[:, 1:]
    result = torch.sign(batch).contiguous()
    # The paper clips the change in brightness to the mean of the sample's non-zero counts.
    total, cells = batch.flatten(1).sum(1), result.flatten(1).sum(1)
    level = torch.where(cells > 0, total / cells, 1)
    torch.mul(batch, (~(before | after)).view(torch.uint8).float()[:, :, None], out=result)
    edges = _places((before ^ after).flatten())
    edges = edges[torch.from_numpy(rng.random(len(edges), np.float32) >= noise).to(batch.device)]
    plane = cover.shape[2] * cover.shape[3]
    step = edges // plane
    result.view(-1)[edges + (step + after.flatten()[edges]) * plane] = level[step // batch.shape[1]]
    return result


def _places(flags: Tensor) -> Tensor:
    """On the CPU, NumPy finds them several times faster."""
    return torch.from_numpy(np.flatnonzero(flags.numpy())) if flags.is_cpu else flags.nonzero()[:, 0]


@dataclass
class Geo(Transform):
    """The paper's geometric baseline: a crop after padding by `shift`, a flip, and a rotation."""

    shift: int = 7
    flip: float = 0.5
    degrees: float = 15

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        count = len(batch)
        angle, mirror = (
            np.radians(rng.uniform(-self.degrees, self.degrees, count)),
            np.where(rng.random(count) < self.flip, -1, 1),
        )
        matrices = np.array([[mirror * np.cos(angle), -np.sin(angle)], [mirror * np.sin(angle), np.cos(angle)]])
        return warped(batch, matrices.transpose(2, 0, 1), rng.integers(-self.shift, self.shift + 1, (count, 2)))


@dataclass
class EventDrop(Transform):
    """Gu et al., https://arxiv.org/abs/2106.05836: drops nothing, a stretch of time, a box, or events at random."""

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        steps, _, height, width = batch.shape[1:]
        result, generator = batch.clone(), torch.Generator(batch.device).manual_seed(int(rng.integers(2**62)))
        for sample, kind in zip(result, rng.integers(4, size=len(batch)), strict=True):
            share = rng.integers(1, 10) / 10
            if kind == 1:
                start, edges = rng.uniform(0, 1 - share) * steps, np.arange(steps + 1)
                _thin(sample, np.diff(np.clip(edges, start, start + share * steps)), generator)
            elif kind == 2:
                side = rng.integers(1, 6) / 20
                _erase(sample, round(side * height), round(side * width), rng)
            elif kind == 3:
                _thin(sample, np.full(steps, share), generator)
        # As in the original, a sample that would lose all its events keeps them.
        return torch.where(result.flatten(1).any(1)[:, None, None, None, None], result, batch)


def _thin(sample: Tensor, chances: np.ndarray, generator: torch.Generator) -> None:
    """Drop each event with its time step's chance. A resized count of 2.5 stands for three events."""
    places = sample.nonzero(as_tuple=True)
    values, kept = sample[places], torch.from_numpy(np.clip(1 - chances, 0, 1)).to(sample)[places[0]]
    sample[places] = values * (torch.binomial(values.ceil(), kept, generator) / values.ceil())


def _erase(sample: Tensor, height: int, width: int, rng: Rng) -> None:
    top, left = (
        rng.integers(max(0, extent - side) + 1) for extent, side in zip(sample.shape[2:], (height, width), strict=True)
    )
    sample[..., top : top + height, left : left + width] = 0


@dataclass
class RandomErasing(Transform):
    """Zhong et al., https://arxiv.org/abs/1708.04896, with torchvision's ranges: one box, empty in all steps."""

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        result = batch.clone()
        for sample in result:
            area, ratio = rng.uniform(0.02, 0.33) * sample[0, 0].numel(), np.exp(rng.uniform(np.log(0.3), np.log(3.3)))
            _erase(sample, round((area * ratio) ** 0.5), round((area / ratio) ** 0.5), rng)
        return result


@dataclass
class EventMix:
    """Shen et al., https://arxiv.org/abs/2205.12054: a smooth region of space and time comes from another sample.

    It takes a batch, (B, T, 2, H, W), and its labels as probabilities, (B, classes), and returns both.
    """

    p: float = 1.0

    def __call__(self, batch: Tensor, labels: Tensor, rng: Rng | None = None) -> tuple[Tensor, Tensor]:
        require_histograms(batch, 5)
        if labels.ndim != 2 or len(labels) != len(batch):
            raise ValueError(f"Expected one-hot labels, ({len(batch)}, classes), not {tuple(labels.shape)}.")
        rng, batch, labels = rng or torch_rng(), batch.float(), labels.float()
        mixed, mixed_labels = batch.clone(), labels.clone()
        for row in np.flatnonzero(rng.random(len(batch)) < self.p * (len(batch) > 1)).tolist():
            other = (row + int(rng.integers(1, len(batch)))) % len(batch)
            mask = _region(batch, rng)
            mixed[row] = torch.where(mask, batch[other], batch[row])
            lost, gained = ((batch[each] * mask).sum() / batch[each].sum().clamp(min=1e-9) for each in (row, other))
            mixed_labels[row] = labels[row].lerp(labels[other], gained / (1 - lost + gained).clamp(min=1e-9))
        return mixed, mixed_labels


def _region(batch: Tensor, rng: Rng) -> Tensor:
    """Where a sum of three Gaussians is highest: (T, 1, H, W) bool."""
    bells = [
        np.exp(
            -0.5 * ((np.arange(n) - rng.integers(n, size=(3, 1))) / (np.maximum(rng.random((3, 1)), 0.1) * n / 2)) ** 2
        )
        for n in (batch.shape[1], *batch.shape[3:])
    ]
    parts = (torch.from_numpy(each).to(batch) for each in (rng.random((3, 1)) * bells[0], *bells[1:]))
    field = torch.einsum("kt,ky,kx->tyx", *parts)
    return (field > field.flatten().kthvalue(max(1, round((1 - rng.beta(2, 2)) * field.numel()))).values)[:, None]
