"""What to train and on which clips. No torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from road_aar.config.video import Config
from road_aar.data.audit import require_disjoint
from road_aar.data.clips import Clip, source_sizes
from road_aar.data.datasets.base import Dataset, Labels
from road_aar.models.card import Lineage, read_card
from road_aar.storage.files import user_path
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.run_folder import model_file
from road_aar.training.job import BaseJob, Inputs


@dataclass
class Teaching:
    """An ensemble's scores for the training clips."""

    scores: np.ndarray  # (views, clips, the label space's outputs)
    teachers: str  # a fingerprint of the models and their fusion
    lineages: list[Lineage]


@dataclass
class LabelledClips:
    clips: list[Clip]
    labels: Labels
    synthetic: bool = False
    unlabelled: int = 0  # this many last clips have only the teachers' scores
    teaching: Teaching | None = None

    @property
    def labelled(self) -> int:
        return len(self.clips) - self.unlabelled

    @classmethod
    def of(cls, dataset: Dataset, splits: list[str]) -> LabelledClips:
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
        )

    def fingerprint(self) -> str:
        ids = [clip.id for clip in self.clips]
        return fingerprint(ids, np.packbits(self.labels.activities).tobytes().hex(), self.labels.ego.tolist())


def validation_clips(dataset: Dataset) -> LabelledClips | None:
    """The val split, if the dataset has one."""
    if not (dataset.has_split("val") or dataset.has_labels("val")):
        return None
    return LabelledClips.of(dataset, ["val"])


class Job(BaseJob[Config]):
    @property
    def init_file(self) -> Path | None:
        return model_file(user_path(self.config.model.init)) if self.config.model.init else None

    def parent_among(self, jobs: Sequence[Job]) -> Job | None:
        """The job whose result this one starts from."""
        return next((job for job in jobs if self.config.model.init == str(job.last_model)), None)

    def stream_key(self) -> str:
        """Equal for jobs that train on the same batches."""
        config, train = self.config, self.config.train
        drawn = train.splits, train.seed, train.batch_size, train.windows
        # Batches from the feature cache are of one trunk.
        trunk = asdict(config.model) | {"branch": None}, train.calibration_clips, config.cache.folder
        return fingerprint(asdict(config.input), asdict(config.augment), drawn, config.caches_features and trunk)

    def inputs(self, training: LabelledClips) -> Inputs:
        return {
            "the training clips or their labels": training.fingerprint(),
            "the model to start from": read_card(self.init_file).digest if self.init_file else None,
            "the teachers": training.teaching.teachers if training.teaching else None,
        }

    def lineage(self, training: LabelledClips) -> Lineage:
        before = [read_card(self.init_file).lineage] if self.init_file else []
        before += training.teaching.lineages if training.teaching else []
        sources = [clip.source(self.config.input.read_size) for clip in training.clips[: training.labelled]]
        return Lineage(
            splits=sorted(set(self.config.train.splits).union(*(each.splits for each in before))),
            clips=sorted({clip.id for clip in training.clips}.union(*(each.clips for each in before))),
            assumed_splits=sorted({split for each in before for split in each.assumed_splits}),
            sources=source_sizes(training.clips, self.config.input.read_size),
            seconds=float(np.quantile([source.times[-1] for source in sources], 0.9, method="higher")),
            fps=float(np.median([source.fps for source in sources])),
            synthetic=training.synthetic,
            frequencies=training.labels.frequencies(training.labelled),
        )
