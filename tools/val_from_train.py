"""A val split for OATS and nuScenes, which have none, so that a study need not tune on their test clips."""

from collections.abc import Sequence

from road_aar.data.clips import Clip
from road_aar.data.datasets.base import Dataset, LabelFile, Labels
from road_aar.storage.footage import share_frames

_VAL_SHARE = 0.2


class ValFromTrain(Dataset):
    """A view of the dataset `whole` in which the last fifth of the train clips is the val split.

    The remaining train clips that share frames with a val clip are left out. The test split is unchanged.
    """

    def __init__(self, whole: Dataset) -> None:
        super().__init__(whole.root, skip_missing=whole.skip_missing)
        self.whole, self.label_space, self.stretches_frames = whole, whole.label_space, whole.stretches_frames
        self.has_published_ids = whole.has_published_ids
        clips = whole.clips("train")
        first = len(clips) - max(1, round(_VAL_SHARE * len(clips)))
        val_footage = [str(copy.footage) for clip in clips[first:] for copy in clip.copies]
        train = [
            clip.id for clip in clips[:first] if not share_frames(val_footage, (copy.footage for copy in clip.copies))
        ]
        self._ids = {"train": train, "val": [clip.id for clip in clips[first:]], "test": whole.ids("test")}

    def has_split(self, split: str) -> bool:
        return True

    has_labels = has_split

    def ids(self, split: str) -> list[str]:
        return self._ids[split]

    def clip(self, clip_id: str) -> Clip:
        return self.whole.clip(clip_id)

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        return self.whole.labels(split.replace("val", "train"), ids)

    def label_file(self, split: str) -> LabelFile:
        return self.whole.label_file(split.replace("val", "train"))
