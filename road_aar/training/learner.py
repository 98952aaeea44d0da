"""One model in training: its optimiser, its step, and what it saves."""

import io
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from road_aar import hardware, processes
from road_aar.errors import UserError, listing
from road_aar.files import write_bytes
from road_aar.models.action_slot import ActionSlot
from road_aar.models.card import Lineage
from road_aar.models.losses import TERMS, action_slot_losses
from road_aar.models.recompute import kept_bytes
from road_aar.models.saved import save_model
from road_aar.training.batches import Batch, Batches
from road_aar.training.jobs import Job
from road_aar.training.optimisers import build_optimisers, learning_rate
from road_aar.training.start import seed_torch


def synchronise_batch_norm(model: ActionSlot) -> None:
    """Make statistics span all processes. A frozen trunk is left out: its passes differ in number between them."""
    from timm.layers import convert_sync_batchnorm  # torch's would drop the activation of timm's fused layers

    for part in (model.head, model.tail, *([model.trunk] if model.config.trunk_mode == "trained" else [])):
        convert_sync_batchnorm(part)


class Learner:
    """Takes `model` as it is, unless the job's folder has a state to resume from."""

    def __init__(self, job: Job, model: ActionSlot, batches: Batches, lineage: Lineage, precision: str) -> None:
        self.job, self.config, self.model = job, job.config, model
        self.batches, self.lineage, self.precision = batches, lineage, precision
        self.accelerator = processes.accelerator()
        self.device = hardware.device()
        model.to(self.device).train()
        model.set_recompute(self._needs_recompute())
        if processes.count() > 1 and self.device.type == "cuda":
            synchronise_batch_norm(model)
        pretrained = self.config.model.weights != "random"
        self.optimisers = build_optimisers(model, model.backbone.stages, self.config.train, pretrained=pretrained)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self.weights = torch.tensor([getattr(self.config.loss, term) for term in TERMS], device=self.device)
        self.steps = self.config.train.epochs * batches.steps_per_epoch
        self.step = 0
        self.sums = torch.zeros(len(TERMS))  # of this epoch's losses
        self.history: list[dict[str, Any]] = []
        if job.run.state_file.exists():
            self._resume()
        self.network = self.accelerator.prepare_model(model)

    def learn(self, batch: Batch, features: Tensor | None) -> None:
        """One step. `features` are the trunk's for this batch, if it is shared."""
        seed_torch(self.config, self.step, processes.rank())
        with hardware.autocast(self.precision, self.device):
            prediction = self.network(batch.frames, features)
        totals, counts = action_slot_losses(
            prediction,
            batch.targets,
            self.model.own,
            frames=self.config.input.frames,
            positive_weight=self.config.loss.positive_weight,
            enlarge=self.config.loss.enlarge_attention,
            negative_focus=self.config.loss.negative_focus,
            auxiliary=self.config.loss.auxiliary,
            teacher=self.config.loss.teacher,
        )
        # Each term is a mean over the whole batch, however it is shared. Gradients are averaged over processes.
        all_totals, all_counts = self.accelerator.reduce(torch.stack([totals.detach(), counts]), "sum")
        all_counts = all_counts.clamp(min=1)
        loss = (self.weights * totals / all_counts).sum() * processes.count()
        self.scaler.scale(loss).backward()
        means = (all_totals / all_counts).cpu()
        if not means.isfinite().all():
            self._stop("loss")
        rate = learning_rate(self.config.train, (self.step + 0.5) / self.steps)
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = group["scale"] * rate
            self.scaler.step(optimiser)
            optimiser.zero_grad()
        self.scaler.update()
        self.sums += means
        self.step += 1

    def end_epoch(self, validation: dict[str, Any]) -> dict[str, Any]:
        """Record and save the epoch that the last step ended, and return its metrics."""
        epoch = self.step // self.batches.steps_per_epoch
        means = self.sums / self.batches.steps_per_epoch
        row = {"epoch": epoch, "loss": float(means @ self.weights.cpu())} | dict(
            zip(TERMS, means.tolist(), strict=True)
        )
        self.history.append(row | validation)
        self.sums.zero_()
        processes.on_main(lambda: self._write_epoch(epoch))
        return self.history[-1]

    def save_state(self) -> None:
        self._require_finite()
        state = {name: part.state_dict() for name, part in self._parts().items()}
        stream = io.BytesIO()
        torch.save(state | {"step": self.step, "sums": self.sums, "history": self.history}, stream)
        write_bytes(self.job.run.state_file, stream.getbuffer())

    def _needs_recompute(self) -> bool:
        """Unless it is set, activation checkpointing is on when a batch would fill over half of the memory."""
        if self.config.train.checkpointing is not None:
            return self.config.train.checkpointing
        clip = torch.zeros(
            1, self.config.input.frames, *self.config.input.size, 3, dtype=torch.uint8, device=self.device
        )
        with hardware.autocast(self.precision, self.device):
            needed = kept_bytes(self.model, clip) * math.ceil(self.batches.size / processes.count())
        return any(processes.on_each(lambda: needed > hardware.memory_bytes(self.device) / 2))

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model.weights(), **self.optimisers, "scaler": self.scaler}

    def _resume(self) -> None:
        path = self.job.run.state_file
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            for name, part in self._parts().items():
                if state[name]:  # a run in another precision has no loss scale
                    part.load_state_dict(state[name])
        except Exception as error:  # a damaged file fails in many ways
            raise UserError(
                f"{path} is damaged, so training cannot resume. Restore it, or delete it to train from the start."
            ) from error
        self.step, self.sums, self.history = state["step"], state["sums"], state["history"]

    def _write_epoch(self, epoch: int) -> None:
        """The state goes last: until it is written, a restart does this epoch's end again."""
        self._require_finite()
        self.job.run.write_metrics(self.history)
        with SummaryWriter(self.job.run.path / "tensorboard", purge_step=epoch) as board:
            for name, value in self.history[-1].items():
                if isinstance(value, float):
                    board.add_scalar(name, value, epoch)
        if self.job.keeps(epoch):
            save_model(self.model, self.job.run.model_file(epoch), self.lineage, epoch)
        self.save_state()

    def _require_finite(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.model.weights().state_dict().values()):
            self._stop("weights", self.step - 1)

    def _stop(self, what: str, step: int | None = None) -> None:
        step = self.step if step is None else step
        clips = listing((self.batches.clips[index].id for index in self.batches.indices(step)), 32)
        raise UserError(
            f"The {what} of {self.job.name} turned NaN or infinite at step {step + 1} (epoch "
            f"{step // self.batches.steps_per_epoch + 1}), on clips {clips}. The last good checkpoint stays. "
            "Try --precision fp32, or a lower train.lr in a new folder."
        )
