"""One model in training: its optimisers, its step, and what it saves. A subclass supplies the losses."""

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
from road_aar.training.optimizers import build_optimisers, learning_rate
from road_aar.training.order import Order
from road_aar.training.seeding import seed_torch
from road_aar.training.state import read_state, write_state
from road_aar.training.trackers import Trackers


@dataclass
class Validation:
    metrics: dict[str, Any] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    lineage_if_chosen: Lineage | None = None  # for a model that is saved because of its val score


class Learner(ABC):
    """Trains `model` from its current weights, or from the state in the job's folder if there is one.

    `ema_decay` is the decay of the weights' moving average. With 0, no average is kept.
    """

    def __init__(
        self, job: BaseJob[Any], model: Model, order: Order, lineage: Lineage, precision: str, ema_decay: float = 0.0
    ) -> None:
        self.job, self.config, self.model = job, job.config, model
        self.order, self.lineage, self.precision = order, lineage, precision
        self.device = devices.set_up(self)
        model.to(self.device).train()
        if self.device.type == "cpu" and precision == "bf16":
            guard_small_convolutions(model)
        self.optimisers = self.prepare()
        if distributed.count() > 1 and self.device.type == "cuda":
            model.synchronise_batch_norm()
        self.average = MovingAverage(model, ema_decay) if ema_decay else None
        self.trackers = Trackers(job)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self.weights = torch.tensor(list(self.terms.values()), device=self.device)
        self.steps = self.config.train.epochs * order.steps_per_epoch
        self.step = 0
        self.sums = torch.zeros(len(self.terms))  # of this epoch's losses
        self._unread: list[Tensor] = []  # the losses of the last steps, still on the device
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
    def terms(self) -> dict[str, float]:
        """The weight of each loss term."""

    @abstractmethod
    def losses(self, batch: Any) -> Iterator[tuple[Tensor, Tensor]]:
        """For each micro-batch: each term's total over it, and the term's count over all of `batch`.

        The backward pass of one micro-batch runs before the next is asked for.
        """

    def prepare(self) -> dict[str, torch.optim.Optimizer]:
        """Set the model up on its device, and give its optimisers."""
        return build_optimisers(self.model, self.config.train)

    @property
    def is_done(self) -> bool:
        """It has taken its last step, or has stopped early."""
        return self.step >= self.steps or has_stopped_early(self.history)

    @property
    def epoch_is_over(self) -> bool:
        """Its last step is taken, but it is not recorded yet."""
        return self.step == (len(self.history) + 1) * self.order.steps_per_epoch

    def learn(self, batch: Any) -> None:
        """Take one step. Nothing is read back from the device, so the host can queue the next step meanwhile."""
        seed_torch(self.config, self.step, distributed.rank())
        with _explaining_batch_norm():
            self._unread.append(self._backward(batch))
        rate = learning_rate(self.config.train, (self.step + 0.5) / self.steps)
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = group["scale"] * rate
            self.scaler.step(optimiser)
            optimiser.zero_grad()
        self.scaler.update()
        if self.average:
            self.average.update(self.step)
        self.step += 1

    def averaged(self) -> AbstractContextManager[None]:
        """Inside this block, the model has the weights that are validated and saved."""
        return self.average.applied() if self.average else nullcontext()

    def end_epoch(self, validation: Validation) -> dict[str, Any]:
        """Record the epoch that is over, and return its metrics."""
        self._read_losses()
        means = self.sums / self.order.steps_per_epoch
        row = {"epoch": len(self.history) + 1, "loss": float(means @ self.weights.cpu())}
        self.history.append(row | dict(zip(self.terms, means.tolist(), strict=True)) | validation.metrics)
        if self.job.should_stop(self.history):
            self.history[-1][STOPPED_EARLY] = True
        self.sums.zero_()
        distributed.on_main(lambda: self._write_epoch(len(self.history), validation))
        return self.history[-1]

    def _backward(self, batch: Any) -> Tensor:
        """Compute the gradients, and give each term's mean over the whole batch, however that is split or shared."""
        totals, all_counts = torch.zeros_like(self.weights), None
        for of_part, counts in self.losses(batch):
            if all_counts is None:
                all_counts = _over_processes(counts).clamp(min=1)
            # DistributedDataParallel averages the gradients, and they should be added.
            loss = (self.weights * of_part / all_counts).sum() * distributed.count()
            self.scaler.scale(loss).backward()
            totals += of_part.detach()
        assert all_counts is not None
        return _over_processes(totals) / all_counts

    def save_state(self) -> None:
        self._read_losses()
        weights = self.model.weights().state_dict()
        weights = {name: tensor for name, tensor in weights.items() if name not in self._unchanging_names}
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            self._stop("weights", self.step - 1)
        state = {name: part.state_dict() for name, part in self._optimizer_parts().items()}
        state |= {"model": weights, "unchanging": self._unchanging_digest, "kernels": timing.choices()}
        write_state(self.job.run, state | {"step": self.step, "sums": self.sums, "history": self.history})

    def _read_losses(self) -> None:
        """Add the last steps' losses to the sums, and stop at the first that is not finite."""
        if self._unread:
            for step, means in enumerate(torch.stack(self._unread).cpu(), self.step - len(self._unread)):
                if not means.isfinite().all():
                    self._stop("loss", step)
                self.sums += means
            self._unread.clear()

    def _optimizer_parts(self) -> dict[str, Any]:
        return {**self.optimisers, "scaler": self.scaler, **({"average": self.average} if self.average else {})}

    def _resume(self) -> None:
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
        for name, part in self._optimizer_parts().items():
            if state[name]:  # a run in another precision has no loss scale
                part.load_state_dict(state[name])
        timing.adopt(state.get("kernels", {}))
        self.step, self.sums, self.history = state["step"], state["sums"], state["history"]

    def _write_epoch(self, epoch: int, validation: Validation) -> None:
        """The epoch's model goes last, since the last model marks a run as finished."""
        run, chosen = self.job.run, validation.lineage_if_chosen or self.lineage
        if self.job.keeps_best and best_epoch(self.history) == epoch:
            save_model(self.model, run.best_file, chosen, epoch, validation.thresholds)
        run.write_metrics(self.history)
        tensorboard.write_epoch(run.path / "tensorboard", self.history[-1])
        self.trackers.send(self.history)
        if has_stopped_early(self.history):
            save_model(self.model, run.model_file(epoch), chosen, epoch, validation.thresholds)
        elif self.job.keeps(epoch):
            save_model(self.model, run.model_file(epoch), self.lineage, epoch, validation.thresholds)

    def _stop(self, what: str, step: int) -> None:
        clips = listing((self.order.ids[index] for index in self.order.indices(step)), 32)
        raise UserError(
            f"The {what} of {self.job.name} turned NaN or infinite at step {step + 1} (epoch "
            f"{step // self.order.steps_per_epoch + 1}), on clips {clips}. The last good checkpoint stays. "
            "Try --precision fp32, or a lower train.lr in a new folder."
        )


def _over_processes(values: Tensor) -> Tensor:
    """Their sum over all processes."""
    if distributed.count() > 1:
        torch.distributed.all_reduce(values := values.clone())
    return values


@contextmanager
def _explaining_batch_norm() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise UserError(
            "BatchNorm got one value for each channel, and needs more. "
            "Raise train.batch_size or the input's size or length, or lower train.accumulate."
        ) from error
