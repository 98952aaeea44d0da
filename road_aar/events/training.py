"""Training of a spiking model, with the same training loop as the video models use."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from road_aar.errors import UserError
from road_aar.events import gen1
from road_aar.events.batch_augmentation import augmented
from road_aar.events.batches import Batch, Histograms, list_samples
from road_aar.events.config import EventConfig
from road_aar.events.evaluation import build_spiking_model, compute_metrics
from road_aar.events.samples import Sample
from road_aar.events.spiking import SpikingModel
from road_aar.models.activation_checkpointing import needs_recompute
from road_aar.models.card import Lineage
from road_aar.runtime import devices, distributed
from road_aar.storage.fingerprints import files_fingerprint, fingerprint
from road_aar.storage.run_folder import RunFolder
from road_aar.training.job import BaseJob, claim_unfinished
from road_aar.training.learner import Learner, Validation
from road_aar.training.loop import run_loop
from road_aar.training.order import BatchOrder
from road_aar.training.seeding import seed_torch


class SpikingLearner(Learner):
    """The `Learner` through which the shared training loop trains a spiking model."""

    config: EventConfig
    model: SpikingModel

    @property
    def loss_weights(self) -> dict[str, float]:
        """Return the weight of each of the model's loss terms, which is always 1."""
        return dict.fromkeys(self.model.TERMS, 1.0)

    def create_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Switch activation checkpointing on or off, and return the optimizers.

        If `train.checkpointing` is unset, it is used when the activations would fill over half of the device's
        memory.
        """
        recompute = self.config.train.checkpointing
        if recompute is None:
            sample = torch.zeros(2, self.config.data.bins, 2, *self.config.size, device=self.device)
            recompute = needs_recompute(self.model, sample, self.order.size, self.precision)
        self.model.set_recompute(recompute)
        return super().create_optimizers()

    def losses(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Run the forward pass, and yield the loss terms' sums and counts once: the batch is a single micro-batch."""
        with devices.autocast(self.precision, self.device):
            output = self.network(batch.frames)
        yield self.model.losses(output, batch)


def training_set(config: EventConfig, root: Path) -> tuple[EventConfig, list[Sample]]:
    """Return a copy of the config with `data.classes` filled in, and the samples of the training split."""
    samples = list_samples(config, root, "train")
    classes = gen1.CLASSES if config.detects else config.classes or sorted({sample.label for sample in samples})
    return replace(config, data=replace(config.data, classes=list(classes))), samples


def train(config: EventConfig, root: Path, out: Path, precision: str = "auto") -> None:
    """Train a spiking model on the dataset at `root`, in the run folder `out`.

    An interrupted run resumes, and a finished one is left as it is. The test split is never read. Validation runs
    only if there is a val split, which only Gen1 has.
    """
    config, samples = training_set(config, root)
    val = list_samples(config, root, "val", optional=True)
    order = BatchOrder([sample.id for sample in samples], config.train)
    if order.size < 2 * distributed.count():
        raise UserError("BatchNorm needs two samples or more in each process. Raise train.batch_size.")
    labels = fingerprint(
        [(each.id, each.label, None if each.boxes is None else each.boxes.tolist()) for each in samples]
    )
    job = BaseJob(config, RunFolder(out))
    paths = list(dict.fromkeys(str(sample.path) for sample in samples))
    inputs = {"the training samples or their labels": labels, "the training recordings": files_fingerprint(paths)}
    # Runs of format 1 hashed a detector's boxes before cropping them. Storing the hash under a different key means
    # that only the other inputs of such a run are compared when it resumes.
    if config.detects:
        inputs["the training samples or their boxes"] = inputs.pop("the training samples or their labels")
    with claim_unfinished([job], lambda _: (inputs, {})) as unfinished:
        if not unfinished:
            return
        device, data = devices.device(), Histograms(samples, config)
        precision = devices.choose_precision(precision, device)
        data.preload()
        seed_torch(config)
        learner = SpikingLearner(
            job, build_spiking_model(config), order, Lineage(["train"], list(order.ids)), precision
        )

        def stream(steps: range) -> Generator[Batch]:
            """Yield this rank's augmented batch for each step. The seed, the step and the rank determine the
            augmentation.
            """
            with closing(data.stream(order.rank_indices, steps, device)) as batches:
                for step, batch in zip(steps, batches, strict=True):
                    yield augmented(
                        batch, config, np.random.default_rng([config.train.seed, 1, step, distributed.rank()])
                    )

        def validate(_: Sequence[SpikingLearner], check: Callable[[], None]) -> list[Validation]:
            """Evaluate the model on the val split and return its metrics, calling `check` between batches."""
            metrics = compute_metrics(learner.model, Histograms(val, config), precision, after_batch=check)
            return [Validation({f"val_{name}": value for name, value in metrics.items()})]

        run_loop([learner], stream, validate if val else None)
