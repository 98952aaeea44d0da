import copy

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from road_aar.augment.cutout import cutout
from road_aar.augment.flip import flip
from road_aar.augment.targets import Targets
from road_aar.labels.atomic_activities import CLASSES
from road_aar.labels.space import TACO_LABELS
from road_aar.models.upsample import upsample


def batch(height=32):
    frames = torch.randint(0, 100, (2, 4, height, 3 * height, 3), dtype=torch.uint8)
    activities = torch.tensor([[name in ("Z1-Z2:C", "C1-C2:P") for name in CLASSES]] * 2)
    background = torch.zeros(2, 1, 32, 96)
    background[..., :10] = 1
    return frames, Targets(activities, torch.tensor([1, 1]), background, torch.ones(2, 1, 32, 96))


def test_the_flip_mirrors_frames_masks_and_labels_of_one_clip():
    frames, targets = batch()
    before, old = frames.clone(), copy.deepcopy(targets)
    flip(frames, targets, 0, TACO_LABELS)
    assert np.array_equal(frames[0], before[0].numpy()[:, :, ::-1])
    assert torch.equal(frames[1], before[1])
    assert [CLASSES[column] for column in targets.activities[0].nonzero()] == ["Z1-Z4:C", "C4-C3:P"]
    assert targets.ego.tolist() == [3, 1]
    assert targets.background[0, 0, 0].nonzero().flatten().tolist() == list(range(86, 96))
    flip(frames, targets, 0, TACO_LABELS)
    assert torch.equal(frames, before)
    assert all(torch.equal(value, getattr(old, name)) for name, value in vars(targets).items() if value is not None)


@given(st.integers(0, 2**32), st.sampled_from([32, 64, 96]))
def test_cutout_is_one_square_for_all_frames_and_leaves_the_background_loss(seed, height):
    frames, targets = batch(height)
    before = frames.clone()
    cutout(frames, targets, 1, 0.25, np.random.default_rng(seed))
    covered = (frames != before).all(-1)
    assert not covered[0].any()
    assert (covered[1] == covered[1, 0]).all()
    square = covered[1, 0]
    sides = [int(square.any(axis).sum()) for axis in (0, 1)]
    assert sides[0] * sides[1] == square.sum()
    assert all(height // 8 <= side <= height // 4 for side in sides)
    touched = torch.nn.functional.max_pool2d(square[None].float(), height // 32)
    assert torch.equal(targets.known[1], 1 - touched)


def test_upsampling_is_bilinear_within_each_frame():
    video = torch.tensor([[0.0, 4.0], [8.0, 8.0]]).view(1, 1, 2, 1, 2)
    assert upsample(video, 2)[0, 0].tolist() == [[[0, 1, 3, 4]] * 2, [[8, 8, 8, 8]] * 2]
