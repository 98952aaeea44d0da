"""One model in training: its optimisers, its training step, and what it saves. A subclass supplies the losses."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from road_aar.errors import UserError, listing
from road_aar.models.base import Model, digest
from road_aar.models.bfloat16_guard import guard_small_convolutions
from road_aar.models.card import Lineage
from road_aar.models.convolutions import timing
from road_aar.models.saved import save_model
from road_aar.runtime import devices, distributed
from road_aar.storage.run_folder import STOPPED_EARLY, best_epoch, has_stopped_early
from road_aar.training import tensorboard
from road_aar.training.job import BaseJob
from road_aar.training.moving_average import MovingAverage
from road_aar.training.optimizers import build_optimizers, learning_rate
from road_aar.training.order import BatchOrder
from road_aar.training.seeding import seed_torch
from road_aar.training.state import read_state, write_state
from road_aar.training.trackers import Trackers


@dataclass
class Validation:
    """The result of validating one model: its metrics, and the decision threshold that was chosen for each class."""

    metrics: dict[str, Any] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    # A model that is saved because of its val score gets this lineage, which counts the val clips as seen.
    lineage_if_chosen: Lineage | None = None


class Learner(ABC):
    """One model in training, with its optimisers, step counter and history of metrics. A subclass supplies the losses.

    It trains `model` from its current weights, or from the training state in the job's folder if there is one.
    `ema_decay` is the decay of the weights' moving average. With 0, no average is kept.
    """

    def __init__(
        self,
        job: BaseJob[Any],
        model: Model,
        order: BatchOrder,
        lineage: Lineage,
        precision: str,
        ema_decay: float = 0.0,
    ) -> None:
        self.job, self.config, self.model = job, job.config, model
        self.order, self.lineage, self.precision = order, lineage, precision
        self.device = devices.set_up(self)
        model.to(self.device).train()
        if self.device.type == "cpu" and precision == "bf16":
            guard_small_convolutions(model)
        self.optimizers = self.create_optimizers()
        if distributed.count() > 1 and self.device.type == "cuda":
            model.synchronise_batch_norm()
        self.average = MovingAverage(model, ema_decay) if ema_decay else None
        self.trackers = Trackers(job)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self.weights = torch.tensor(list(self.loss_weights.values()), device=self.device)
        self.steps = self.config.train.epochs * order.steps_per_epoch
        self.step = 0
        self.sums = torch.zeros(len(self.loss_weights))  # each loss term, summed over this epoch's steps so far
        self._pending_losses: list[Tensor] = []  # the latest steps' losses, which are still on the device
        self.history: list[dict[str, Any]] = []
        unchanging = model.unchanging_weights()
        self._unchanging_names, self._unchanging_digest = set(unchanging), digest(unchanging)
        if job.run.state_files():
            self._resume()
        self.network: nn.Module = model
        if distributed.count() > 1:
            self.network = DistributedDataParallel(model, [self.device] if self.device.type == "cuda" else None)

    @property
    @abstractmethod
    def loss_weights(self) -> dict[str, float]:
        """Return the weight of each loss term by name, in the order in which `losses` yields the terms."""

    @abstractmethod
    def losses(self, batch: Any) -> Iterator[tuple[Tensor, Tensor]]:
        """Run the forward pass on each micro-batch of `batch`, and yield `(totals, counts)`, both of shape (terms,).

        `totals` is each loss term summed over the micro-batch. `counts` is the number of values that each term has
        in all of `batch`, by which the totals are divided. The caller runs the backward pass of one micro-batch
        before it asks for the next.
        """

    def create_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Build the model's optimisers, and return them by name.

        It is called once the model is on its device, so a subclass can finish setting the model up here.
        """
        return build_optimizers(self.model, self.config.train)

    @property
    def is_done(self) -> bool:
        """Return whether training has taken its last step, or has stopped early."""
        return self.step >= self.steps or has_stopped_early(self.history)

    @property
    def epoch_is_over(self) -> bool:
        """Return whether an epoch's last step has been taken, but `end_epoch` has not recorded that epoch yet."""
        return self.step == (len(self.history) + 1) * self.order.steps_per_epoch

    def learn(self, batch: Any) -> None:
        """Take one optimiser step on `batch`, and update the weights' moving average.

        The losses are not read back from the device here, so the host can queue the next step meanwhile.
        """
        seed_torch(self.config, self.step, distributed.rank())
        with _explain_batch_norm_error():
            self._pending_losses.append(self._backward(batch))
        rate = learning_rate(self.config.train, (self.step + 0.5) / self.steps)
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = group["scale"] * rate
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        if self.average:
            self.average.update(self.step)
        self.step += 1

    def averaged(self) -> AbstractContextManager[None]:
        """Return a context manager in which the model has its moving-average weights, for validation and saving.

        If no average is kept, the context manager does nothing.
        """
        return self.average.applied() if self.average else nullcontext()

    def end_epoch(self, validation: Validation) -> dict[str, Any]:
        """Append the finished epoch's mean losses and val metrics to the history, and return that row.

        It also decides on early stopping, and writes the epoch's metrics and models. All ranks must call it.
        """
        self._collect_losses()
        means = self.sums / self.order.steps_per_epoch
        row = {"epoch": len(self.history) + 1, "loss": float(means @ self.weights.cpu())}
        self.history.append(row | dict(zip(self.loss_weights, means.tolist(), strict=True)) | validation.metrics)
        if self.job.should_stop(self.history):
            self.history[-1][STOPPED_EARLY] = True
        self.sums.zero_()
        distributed.on_main(lambda: self._write_epoch(len(self.history), validation))
        return self.history[-1]

    def _backward(self, batch: Any) -> Tensor:
        """Run the forward and backward passes on `batch`, and return each loss term's mean, of shape (terms,).

        The means and the gradients are those of the global batch, however it is split into micro-batches and across
        ranks.
        """
        totals, global_counts = torch.zeros_like(self.weights), None
        for micro_batch_totals, counts in self.losses(batch):
            if global_counts is None:
                global_counts = _sum_over_ranks(counts).clamp(min=1)
            # DistributedDataParallel averages the ranks' gradients. Multiplying by their number gives the sum.
            loss = (self.weights * micro_batch_totals / global_counts).sum() * distributed.count()
            self.scaler.scale(loss).backward()
            totals += micro_batch_totals.detach()
        assert global_counts is not None
        return _sum_over_ranks(totals) / global_counts

    def save_state(self) -> None:
        """Write the training state that a run resumes from: the weights, optimisers, step and history.

        Weights that never change are left out, and only their digest is stored. Raises a `UserError`, and writes
        nothing, if a loss or a weight is not finite.
        """
        self._collect_losses()
        weights = self.model.weights().state_dict()
        weights = {name: tensor for name, tensor in weights.items() if name not in self._unchanging_names}
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            self._raise_not_finite("weights", self.step - 1)
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        state |= {"model": weights, "unchanging": self._unchanging_digest, "kernels": timing.choices()}
        write_state(self.job.run, state | {"step": self.step, "sums": self.sums, "history": self.history})

    def _collect_losses(self) -> None:
        """Copy the pending losses from the device and add them to `sums`. Raise a `UserError` if one is not finite."""
        if self._pending_losses:
            for step, means in enumerate(
                torch.stack(self._pending_losses).cpu(), self.step - len(self._pending_losses)
            ):
                if not means.isfinite().all():
                    self._raise_not_finite("loss", step)
                self.sums += means
            self._pending_losses.clear()

    def _stateful_parts(self) -> dict[str, Any]:
        """Return the optimisers, the gradient scaler and any moving average, by their keys in the training state."""
        return {**self.optimizers, "scaler": self.scaler, **({"average": self.average} if self.average else {})}

    def _resume(self) -> None:
        """Restore the weights, optimisers, kernel choices, step and history from the run folder's training state.

        Raises a `UserError` if the model's frozen weights differ from those that the run began with.
        """
        state, weights = read_state(self.job.run), self.model.weights()
        if "unchanging" not in state:  # a state of format 1 has all weights
            weights.load_state_dict(state["model"])
            self._unchanging_digest = digest(self.model.unchanging_weights())
        elif state["unchanging"] == self._unchanging_digest:
            weights.load_state_dict(self.model.unchanging_weights() | state["model"])
        else:
            raise UserError(
                f"{self.job.run.path} began with other frozen weights than its backbone has now. "
                "Restore those, or choose another --out."
            )
        for name, part in self._stateful_parts().items():
            if state[name]:  # a run in another precision has no loss scale
                part.load_state_dict(state[name])
        timing.adopt(state.get("kernels", {}))
        self.step, self.sums, self.history = state["step"], state["sums"], state["history"]

    def _write_epoch(self, epoch: int, validation: Validation) -> None:
        """Write an epoch's metrics to the run folder, TensorBoard and the trackers, and save the models that are due.

        The epoch's model is written last, because the final epoch's model marks a run as finished.
        """
        run, chosen_lineage = self.job.run, validation.lineage_if_chosen or self.lineage
        if self.job.keeps_best and best_epoch(self.history) == epoch:
            save_model(self.model, run.best_file, chosen_lineage, epoch, validation.thresholds)
        run.write_metrics(self.history)
        tensorboard.write_epoch(run.path / "tensorboard", self.history[-1])
        self.trackers.send(self.history)
        if has_stopped_early(self.history):
            save_model(self.model, run.model_file(epoch), chosen_lineage, epoch, validation.thresholds)
        elif self.job.keeps(epoch):
            save_model(self.model, run.model_file(epoch), self.lineage, epoch, validation.thresholds)

    def _raise_not_finite(self, what: str, step: int) -> None:
        """Raise a `UserError` that says that `what` (loss or weights) became NaN or infinite, and on which clips."""
        clips = listing((self.order.ids[index] for index in self.order.indices(step)), 32)
        raise UserError(
            f"The {what} of {self.job.name} turned NaN or infinite at step {step + 1} (epoch "
            f"{step // self.order.steps_per_epoch + 1}), on clips {clips}. The last good training state stays. "
            "Try --precision fp32, or a lower train.lr in a new folder."
        )


def _sum_over_ranks(values: Tensor) -> Tensor:
    """Return the element-wise sum of `values` over all ranks, and leave `values` unchanged."""
    if distributed.count() > 1:
        values = values.clone()
        torch.distributed.all_reduce(values)
    return values


@contextmanager
def _explain_batch_norm_error() -> Iterator[None]:
    """Turn BatchNorm's error about a single value per channel into a `UserError` that names the settings to change."""
    try:
        yield
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise UserError(
            "BatchNorm got one value for each channel, and needs more. "
            "Raise train.batch_size or the input's size or length, or lower train.accumulate."
        ) from error
