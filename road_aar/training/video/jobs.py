"""A video model's training job: its inputs, its lineage and when it stops. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.config.sections import BUILT_IN_WEIGHTS
from road_aar.config.video import Config
from road_aar.data.clips import source_sizes
from road_aar.errors import UserError
from road_aar.models.card import Lineage, id_hash, read_card
from road_aar.storage.files import user_path
from road_aar.storage.fingerprints import file_fingerprint, fingerprint
from road_aar.storage.model_locations import is_model_folder, is_on_hub, resolve_model_file
from road_aar.storage.model_metadata import is_saved_model
from road_aar.storage.run_folder import best_epoch, has_stopped_early
from road_aar.training.job import BaseJob
from road_aar.training.run_record import WEIGHTS_FILE, Inputs
from road_aar.training.video.labelled_clips import LabelledClips


class Job(BaseJob[Config]):
    """The training job of one video model. It adds early stopping and starting from a saved model to `BaseJob`."""

    @property
    def last_model(self) -> Path:
        """Return the path of the final saved model: that of the last epoch, or of the epoch that stopped early."""
        history = self.run.history() if self.config.train.patience else []
        return self.run.model_file(len(history)) if has_stopped_early(history) else super().last_model

    @property
    def keeps_best(self) -> bool:
        """Return whether the model of the epoch with the best val mAP is saved, which `train.keep_best` decides."""
        return self.config.train.keep_best

    def should_stop(self, history: Sequence[dict[str, Any]]) -> bool:
        """Return whether to stop early, because val mAP has not improved for `train.patience` epochs or more.

        It is true only after an epoch that was validated, and never after the final epoch.
        """
        best, patience = best_epoch(history), self.config.train.patience
        if not (best and patience) or "val_mAP" not in history[-1]:
            return False
        return best + patience <= len(history) < self.config.train.epochs

    @property
    def init_file(self) -> Path | None:
        """Return the file of the saved model that `model.init` names, or None if that is not set."""
        return resolve_model_file(user_path(self.config.model.init)) if self.config.model.init else None

    @property
    def backbone_model(self) -> Path | None:
        """Return the file of the saved model that `model.weights` names as the source of the backbone's weights.

        Returns None if `model.weights` names anything other than a saved model, or if `model.init` replaces it.
        """
        name = self.config.model.weights
        if self.config.model.init or name in BUILT_IN_WEIGHTS:
            return None
        path = user_path(name)
        path = resolve_model_file(path) if is_on_hub(name) or is_model_folder(path) else path
        return path if is_saved_model(path) else None

    def parent_among(self, jobs: Sequence[Job]) -> Job | None:
        """Return the job in `jobs` whose final model this job starts from, or None if there is none."""
        return next((job for job in jobs if self.config.model.init == str(job.last_model)), None)

    def stream_key(self) -> str:
        """Return a fingerprint of the settings that determine the batches. Jobs with equal keys can train together."""
        config, train = self.config, self.config.train
        sampling = train.splits, train.seed, train.batch_size, train.windows, train.balanced and config.classes
        # Cached batches hold one trunk's features, so jobs that use the cache must also agree on the trunk.
        trunk = asdict(config.model) | {"branch": None}, train.calibration_clips, config.cache.folder
        cached = (trunk, config.plugin_keys("backbone")) if config.caches_features else False
        augmentation = asdict(config.augment), config.plugin_keys("augmentation")
        return fingerprint(asdict(config.input), augmentation, sampling, cached)

    def inputs(self, training: LabelledClips) -> tuple[Inputs, Inputs]:
        """Return the fingerprints of what the run depends on, such as labels, frames and initial weights, by name.

        The result is a pair: the fingerprints of the current format, and those that a run folder of format 1 has in
        their place.
        """
        inputs: dict[str, str | dict[str, str] | None] = {
            "the training labels": training.label_fingerprints(),
            "the training frames": training.frame_fingerprints(self.config.input.read_size),
            "the training masks": training.mask_fingerprints(),
            "the model to start from": read_card(self.init_file).digest if self.init_file else None,
            "the teachers": training.teaching.teachers if training.teaching else None,
        }
        inputs |= {f"the code of the plug-in {part.name}": part.fingerprint for part in self.config.used_plugins()}
        weights = self.backbone_model or user_path(self.config.model.weights)
        if not self.init_file and self.config.model.weights not in BUILT_IN_WEIGHTS and weights.is_file():
            inputs[WEIGHTS_FILE] = file_fingerprint(weights)
        ids, labels = [clip.id for clip in training.clips], training.labels
        format_1_fingerprint = fingerprint(ids, np.packbits(labels.activities).tobytes().hex(), labels.ego.tolist())
        return inputs, {"the training clips or their labels": format_1_fingerprint}

    def require_resumable(self, inputs: Inputs, format_1_inputs: Inputs) -> None:
        """Raise a `UserError` unless this job can start or resume in its run folder.

        Beyond the base class's checks, a new run may not set `head.factorised_places` without
        `head.factorised_slots`.
        """
        head = self.config.head
        if head.factorised_places and not head.factorised_slots and not self.run.has_saved_progress:
            raise UserError(
                "head.factorised_places is part of head.factorised_slots, which is off. "
                "Set head.factorised_places=false too, or head.factorised_slots=true."
            )
        super().require_resumable(inputs, format_1_inputs)

    def lineage(self, training: LabelledClips) -> Lineage:
        """Return the record of the data that this job's model learns from, which is stored in each saved model.

        It includes the data seen by the models that this one starts from, and by its teachers.
        """
        ancestors = [read_card(path).lineage for path in (self.init_file, self.backbone_model) if path]
        ancestors += training.teaching.lineages if training.teaching else []
        ancestors = [each.without_paths() for each in ancestors]
        all_sources = [clip.source(self.config.input.read_size) for clip in training.clips]
        labeled_sources = all_sources[: training.labelled]
        ids = {clip.id for clip in training.clips if not clip.id_is_path}
        published = {id_hash(clip_id) for clip_id in ids if training.has_published_ids}
        return Lineage(
            splits=sorted(set(self.config.train.splits).union(*(each.splits for each in ancestors))),
            clips=sorted(ids.union(*(each.clips for each in ancestors))),
            footage=sorted(
                {str(source.footage) for source in all_sources}.union(*(each.footage for each in ancestors))
            ),
            id_hashes=sorted(published.union(*(each.seen_id_hashes for each in ancestors))),
            assumed_splits=sorted({split for each in ancestors for split in each.assumed_splits}),
            sources=source_sizes(training.clips, self.config.input.read_size),
            seconds=float(np.quantile([source.times[-1] for source in labeled_sources], 0.9, method="higher")),
            fps=float(np.median([source.fps for source in labeled_sources])),
            synthetic=training.synthetic,
            clip_count=len(training.clips),
            chosen_on_val=any(each.chosen_on_val for each in ancestors),
            frequencies=training.labels.frequencies(training.labelled),
        )
