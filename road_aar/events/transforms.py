"""ShapeAug and the augmentations that the paper compares it with. They need only torch, so any pipeline can use them.

Each takes event counts of shape (T, 2, H, W), or a batch of them, on any device, and returns a new tensor. Each
sample is transformed with probability `p`. Without `rng`, the random draws follow torch's seed, which differs
between data loader workers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.shapes import ShapeSettings, covered, simulate, spans
from road_aar.events.warping import warped

Rng = np.random.Generator


def torch_rng() -> Rng:
    """Return a new NumPy generator, seeded from torch's global generator."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def require_histograms(frames: Tensor, *dimensions: int) -> None:
    """Raise a `ValueError` unless the number of axes is one of `dimensions`, and the last four are (T, 2, H, W)."""
    if frames.ndim not in dimensions or frames.shape[-3] != 2:
        raise ValueError(
            f"Expected {' or '.join(map(str, dimensions))} axes that end in (T, 2, H, W), not {tuple(frames.shape)}."
        )


@dataclass(kw_only=True)
class Transform(ABC):
    """The base class of augmentations that change each sample with probability `p`. Subclasses define `apply`."""

    p: float = 1.0

    def __call__(self, frames: Tensor, rng: Rng | None = None) -> Tensor:
        """Transform each sample with probability `p`, and return a new float tensor of the same shape.

        `frames` is one sample, (T, 2, H, W), or a batch, (B, T, 2, H, W).
        """
        require_histograms(frames, 4, 5)
        rng, batch = rng or torch_rng(), (frames if frames.ndim == 5 else frames[None]).float()
        chosen = torch.from_numpy(np.flatnonzero(rng.random(len(batch)) < self.p)).to(frames.device)
        if len(chosen) == len(batch):
            return self.apply(batch, rng).reshape(frames.shape)
        changed = self.apply(batch[chosen], rng) if len(chosen) else batch[:0]
        return batch.index_copy(0, chosen, changed).reshape(frames.shape)

    @abstractmethod
    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        """Return a copy of the batch, (B, T, 2, H, W), in which every sample is transformed, whatever `p` is."""


@dataclass
class ShapeAug(Transform):
    """An augmentation in which moving shapes hide the events behind them, and cause new events at their edges.

    See section 3.2 of the paper. `largest` (in pixels), `polygons` and `speed` (in pixels per time step) describe
    the shapes, as in `ShapeSettings`. `noise` is the share of the simulated events that is dropped.
    """

    largest: float = 30
    polygons: bool = False
    speed: tuple[float, float] | None = None
    noise: float = 0.2

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        """Return a copy of the batch, (B, T, 2, H, W), with random moving shapes in front of every sample."""
        samples, steps, _, height, width = batch.shape
        shapes, size = ShapeSettings(self.largest, polygons=self.polygons, speed=self.speed), (height, width)
        poses = simulate(shapes, samples, size, np.arange(steps + 1), rng)
        return with_shapes(batch, covered(*spans(poses, size, size, batch.device), width), self.noise, rng)


def with_shapes(batch: Tensor, cover: Tensor, noise: float, rng: Rng) -> Tensor:
    """Return a copy of the batch, (B, T, 2, H, W), with events under shapes removed and events at their edges added.

    `cover`, (B, T + 1, H, W) bool, marks the pixels that shapes cover before and after each time step. Shapes are
    brighter than the scene, so a newly covered pixel gets an ON event and a newly uncovered one an OFF event. Each
    new event is dropped with probability `noise`.
    """
    before, after = cover[:, :-1], cover[:, 1:]
    result = torch.sign(batch).contiguous()
    # The paper clips the change in brightness to the mean of the sample's non-zero counts.
    total, nonzero_cells = batch.flatten(1).sum(1), result.flatten(1).sum(1)
    level = torch.where(nonzero_cells > 0, total / nonzero_cells, 1)
    torch.mul(batch, (~(before | after)).view(torch.uint8).float()[:, :, None], out=result)
    edges = _true_indices((before ^ after).flatten())
    edges = edges[torch.from_numpy(rng.random(len(edges), np.float32) >= noise).to(batch.device)]
    plane = cover.shape[2] * cover.shape[3]
    step = edges // plane
    result.view(-1)[edges + (step + after.flatten()[edges]) * plane] = level[step // batch.shape[1]]
    return result


def _true_indices(flags: Tensor) -> Tensor:
    """Return the indices at which a 1-D boolean tensor is true. On the CPU, NumPy finds them several times faster."""
    return torch.from_numpy(np.flatnonzero(flags.numpy())) if flags.is_cpu else flags.nonzero()[:, 0]


@dataclass
class Geo(Transform):
    """The paper's geometric baseline augmentation: a random shift, horizontal flip and rotation.

    `shift` is the largest shift in pixels, which equals a random crop after padding by that much. `flip` is a
    probability, and `degrees` is the largest angle.
    """

    shift: int = 7
    flip: float = 0.5
    degrees: float = 15

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        """Return a copy of the batch, (B, T, 2, H, W), with each sample randomly shifted, flipped and rotated."""
        count = len(batch)
        angle, mirror = (
            np.radians(rng.uniform(-self.degrees, self.degrees, count)),
            np.where(rng.random(count) < self.flip, -1, 1),
        )
        matrices = np.array([[mirror * np.cos(angle), -np.sin(angle)], [mirror * np.sin(angle), np.cos(angle)]])
        return warped(batch, matrices.transpose(2, 0, 1), rng.integers(-self.shift, self.shift + 1, (count, 2)))


@dataclass
class EventDrop(Transform):
    """The EventDrop augmentation (Gu et al., https://arxiv.org/abs/2106.05836).

    With equal probability, it drops nothing, a time interval, a rectangle, or events at random.
    """

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        """Return a copy of the batch, (B, T, 2, H, W), with one of the four drop modes chosen at random for each
        sample.
        """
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


def _thin(sample: Tensor, drop_probabilities: np.ndarray, generator: torch.Generator) -> None:
    """Drop events from a sample, (T, 2, H, W), in place and at random, with a probability for each time step.

    A fractional count from resizing is rounded up, so that 2.5 stands for three events.
    """
    indices = sample.nonzero(as_tuple=True)
    values, keep_probabilities = (
        sample[indices],
        torch.from_numpy(np.clip(1 - drop_probabilities, 0, 1)).to(sample)[indices[0]],
    )
    sample[indices] = values * (torch.binomial(values.ceil(), keep_probabilities, generator) / values.ceil())


def _erase(sample: Tensor, height: int, width: int, rng: Rng) -> None:
    """Zero a randomly placed rectangle of `height` by `width` pixels in all time steps of a sample, in place."""
    top, left = (
        rng.integers(max(0, extent - side) + 1) for extent, side in zip(sample.shape[2:], (height, width), strict=True)
    )
    sample[..., top : top + height, left : left + width] = 0


@dataclass
class RandomErasing(Transform):
    """The Random Erasing augmentation (Zhong et al., https://arxiv.org/abs/1708.04896).

    It zeroes one rectangle in all time steps. The ranges of its area and aspect ratio are torchvision's.
    """

    def apply(self, batch: Tensor, rng: Rng) -> Tensor:
        """Return a copy of the batch, (B, T, 2, H, W), with one random rectangle zeroed in each sample."""
        result = batch.clone()
        for sample in result:
            area, ratio = rng.uniform(0.02, 0.33) * sample[0, 0].numel(), np.exp(rng.uniform(np.log(0.3), np.log(3.3)))
            _erase(sample, round((area * ratio) ** 0.5), round((area / ratio) ** 0.5), rng)
        return result


@dataclass
class EventMix:
    """The EventMix augmentation (Shen et al., https://arxiv.org/abs/2205.12054).

    With probability `p`, it replaces a smooth region of a sample, in space and time, with that of another sample in
    the batch.
    """

    p: float = 1.0

    def __call__(self, batch: Tensor, labels: Tensor, rng: Rng | None = None) -> tuple[Tensor, Tensor]:
        """Return mixed copies of the batch, (B, T, 2, H, W), and of its label probabilities, (B, classes).

        Two samples' labels are weighted by the share of each one's events that is in the mix. A batch of one is not
        mixed.
        """
        require_histograms(batch, 5)
        if labels.ndim != 2 or len(labels) != len(batch):
            raise ValueError(f"Expected one-hot labels, ({len(batch)}, classes), not {tuple(labels.shape)}.")
        rng, batch, labels = rng or torch_rng(), batch.float(), labels.float()
        mixed, mixed_labels = batch.clone(), labels.clone()
        for row in np.flatnonzero(rng.random(len(batch)) < self.p * (len(batch) > 1)).tolist():
            other = (row + int(rng.integers(1, len(batch)))) % len(batch)
            mask = _random_region(batch, rng)
            mixed[row] = torch.where(mask, batch[other], batch[row])
            lost, gained = ((batch[each] * mask).sum() / batch[each].sum().clamp(min=1e-9) for each in (row, other))
            mixed_labels[row] = labels[row].lerp(labels[other], gained / (1 - lost + gained).clamp(min=1e-9))
        return mixed, mixed_labels


def _random_region(batch: Tensor, rng: Rng) -> Tensor:
    """Return a random mask, (T, 1, H, W) bool, that is smooth in space and time and fits the batch's samples.

    The mask is true where a sum of three random Gaussians is highest.
    """
    gaussians = [
        np.exp(
            -0.5 * ((np.arange(n) - rng.integers(n, size=(3, 1))) / (np.maximum(rng.random((3, 1)), 0.1) * n / 2)) ** 2
        )
        for n in (batch.shape[1], *batch.shape[3:])
    ]
    parts = (torch.from_numpy(each).to(batch) for each in (rng.random((3, 1)) * gaussians[0], *gaussians[1:]))
    field = torch.einsum("kt,ky,kx->tyx", *parts)
    return (field > field.flatten().kthvalue(max(1, round((1 - rng.beta(2, 2)) * field.numel()))).values)[:, None]
