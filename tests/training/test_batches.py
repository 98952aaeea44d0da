import numpy as np
import torch
from PIL import Image

from road_aar.config.loading import load_config
from road_aar.data.clips import Clip
from road_aar.data.datasets.base import Labels
from road_aar.training.video.batches import Batches
from road_aar.training.video.labelled_clips import LabelledClips

CPU = torch.device("cpu")


def numbered_clip(folder, frames, masks):
    """Each image shows its own number."""
    for part, numbers in (("rgb/front", frames), ("mask/background", masks)):
        (folder / part).mkdir(parents=True)
        for number in numbers:
            Image.new("L", (96, 32), number - 1000).save(folder / part / f"{number:08d}.png")
    return Clip("a/b/c", folder)


def batches(clip, count, *settings):
    labels = Labels(np.eye(64, dtype=bool)[[0] * count], np.ones(count, np.int64))
    return Batches(LabelledClips([clip] * count, labels), load_config("tiny", ["input.size=[32,96]", *settings]))


def test_masks_are_matched_to_frames_by_number(tmp_path):
    clip = numbered_clip(tmp_path, [n for n in range(1006, 1026) if n != 1009], range(1000, 1016))
    _, frames, targets, _ = next(batches(clip, 16, "augment.epochs=0").stream(range(1), CPU))
    shown = frames[:, ::4, 0, 0, 0].float()
    known = targets.known[..., 0, 0].bool()
    assert torch.equal(known, shown < 16)
    assert torch.equal((targets.background[..., 0, 0] * 255).round()[known], shown[known])
    assert len(shown.unique(dim=0)) > 1


def test_each_augmentation_takes_half_the_clips_until_the_cut_off(tmp_path):
    clip = numbered_clip(tmp_path, range(1000, 1008), range(1000, 1008))
    shares = [
        ((targets.ego == 3).float().mean(), (frames[:, 0] != 0).flatten(1).any(1).float().mean())
        for _, frames, targets, _ in batches(clip, 400, "train.batch_size=400", "augment.epochs=2").stream(
            range(3), CPU
        )
    ]
    assert np.allclose(shares[:2], 0.5, atol=0.08)
    assert shares[2] == (0, 0)


def test_an_epoch_visits_each_clip_once_in_a_new_order(tmp_path):
    source = batches(Clip("", tmp_path), 12, "train.batch_size=4")
    first, second = ([index for step in steps for index in source.indices(step)] for steps in (range(3), range(3, 6)))
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second
