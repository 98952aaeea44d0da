"""The clips that a model trains or is validated on, with their labels. This module does not import torch."""

from dataclasses import dataclass, replace

import numpy as np

from road_aar.data.audit import require_disjoint
from road_aar.data.clips import Clip, fingerprints_of, footage_of, map_clips
from road_aar.data.datasets.base import Dataset, Labels
from road_aar.data.readers.frames import Size
from road_aar.models.card import Lineage, id_hash
from road_aar.storage.fingerprints import fingerprint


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
        masks = map_clips(lambda clip: clip.masks.fingerprint, self.clips)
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
