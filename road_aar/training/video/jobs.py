"""A video model's training job, and the labelled clips that it trains on. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.config.video import Config
from road_aar.data.audit import require_disjoint
from road_aar.data.clips import Clip, fingerprints_of, footage_of, on_disk, source_sizes
from road_aar.data.datasets.base import Dataset, Labels
from road_aar.data.readers.frames import Size
from road_aar.errors import UserError
from road_aar.models.card import Lineage, id_hash, read_card
from road_aar.storage.files import user_path
from road_aar.storage.fingerprints import file_fingerprint, fingerprint
from road_aar.storage.model_metadata import is_saved_model
from road_aar.storage.run_folder import best_epoch, has_stopped_early, is_model_folder, is_on_hub, model_file
from road_aar.training.job import BaseJob
from road_aar.training.run_record import WEIGHTS_FILE, Inputs


@dataclass
class Teaching:
    """The targets of distillation: a teacher ensemble's scores for each augmented view of the training clips."""

    scores: np.ndarray  # (views, clips, the label space's outputs)
    teachers: str  # a fingerprint of the models and their fusion
    lineages: list[Lineage]


@dataclass
class LabelledClips:
    """The clips of one or more splits, with a row of labels for each clip."""

    clips: list[Clip]
    labels: Labels
    synthetic: bool = False
    unlabelled: int = 0  # the last `unlabelled` clips have no labels, only the teachers' scores
    teaching: Teaching | None = None
    has_published_ids: bool = False

    @property
    def labelled(self) -> int:
        """Return the number of clips that have labels. They come before the unlabelled ones."""
        return len(self.clips) - self.unlabelled

    @classmethod
    def of(cls, dataset: Dataset, splits: list[str]) -> LabelledClips:
        """Load the clips and labels of `splits`, concatenated in that order. Splits that overlap are refused."""
        require_disjoint(dataset, splits)
        clips = {split: dataset.clips(split) for split in splits}
        labels = [dataset.labels(split, [clip.id for clip in clips[split]]) for split in splits]
        activities, ego = (
            np.concatenate([part.activities for part in labels]),
            np.concatenate([part.ego for part in labels]),
        )
        return cls(
            [clip for split in splits for clip in clips[split]],
            Labels(activities, ego, dataset.label_space),
            dataset.synthetic,
            has_published_ids=dataset.has_published_ids,
        )

    def label_fingerprints(self) -> dict[str, str]:
        """Return a fingerprint of each clip's labels, by clip id.

        The ids are not part of the fingerprints, so a dataset may be moved.
        """
        rows = zip(self.clips, np.packbits(self.labels.activities, 1), self.labels.ego.tolist(), strict=True)
        return {clip.id: fingerprint(activities.tobytes().hex(), ego) for clip, activities, ego in rows}

    def frame_fingerprints(self, size: Size) -> dict[str, str]:
        """Return, by clip id, the fingerprint of the stored copy that frames of `size` are read from."""
        return dict(zip((clip.id for clip in self.clips), fingerprints_of(self.clips, size), strict=True))

    def mask_fingerprints(self) -> dict[str, str]:
        """Return a fingerprint of each clip's background masks, by clip id."""
        masks = on_disk(lambda clip: clip.masks.fingerprint, self.clips)
        return dict(zip((clip.id for clip in self.clips), masks, strict=True))

    def was_seen_by(self, lineage: Lineage, split: str) -> bool:
        """Return whether a model with `lineage` trained on any of these clips, or had its epoch chosen on them.

        `split` is the name of the split that these clips are from.
        """
        return lineage.has_seen(split, [clip.id for clip in self.clips], footage_of(self.clips))

    def having_chosen(self, lineage: Lineage) -> Lineage:
        """Return a copy of `lineage` that counts these clips as seen, for a model whose epoch was chosen on them.

        That model's scores on these clips are then not reported as held out.
        """
        hashes = {id_hash(clip.id) for clip in self.clips if self.has_published_ids}
        return replace(
            lineage,
            footage=sorted({*lineage.footage, *map(str, footage_of(self.clips))}),
            id_hashes=sorted(hashes.union(lineage.seen_id_hashes)),
            chosen_on_val=True,
        )


def validation_clips(dataset: Dataset) -> LabelledClips | None:
    """Return the clips and labels of the val split, or None if the dataset has none."""
    if not (dataset.has_split("val") or dataset.has_labels("val")):
        return None
    return LabelledClips.of(dataset, ["val"])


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
        return model_file(user_path(self.config.model.init)) if self.config.model.init else None

    @property
    def backbone_model(self) -> Path | None:
        """Return the file of the saved model that `model.weights` names as the source of the backbone's weights.

        Returns None if `model.weights` names anything other than a saved model, or if `model.init` replaces it.
        """
        name = self.config.model.weights
        if self.config.model.init or name in ("pretrained", "random"):
            return None
        path = user_path(name)
        path = model_file(path) if is_on_hub(name) or is_model_folder(path) else path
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
        if not self.init_file and self.config.model.weights not in ("pretrained", "random") and weights.is_file():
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
        if head.factorised_places and not head.factorised_slots and not self.run.has_learned:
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
