import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path

from road_aar.augment.shapeaug import occlude
from road_aar.augment.shapes import ShapeSettings, covered, simulate, spans
from road_aar.augment.targets import Targets
from road_aar.scoring.scores import read_scores

CPU, FRAME, RNG = torch.device("cpu"), (30, 45), np.random.default_rng


@given(st.integers(0, 1000), st.booleans())
def test_spans_cover_the_pixels_whose_centres_are_inside(seed, polygons):
    poses = simulate(ShapeSettings(20, polygons=polygons), 2, FRAME, np.arange(4), RNG(seed))
    pixels = np.stack(np.meshgrid(np.arange(45), np.arange(30)), -1) + 0.5
    expected = np.zeros((2, 4, *FRAME), bool)
    for place in map(tuple, np.argwhere(poses.radii[..., 0])):
        offsets = pixels - poses.centre[place]
        if polygons:
            inside = Path(poses.corners[place]).contains_points(offsets.reshape(-1, 2)).reshape(FRAME)
        else:
            inside = np.linalg.norm(offsets / poses.radii[place], np.inf if poses.is_box[place] else 2, -1) <= 1
        expected[place[:2]] |= inside
    assert (covered(*spans(poses, FRAME, FRAME, CPU), 45).numpy() != expected).sum() <= 1


def test_shapes_move_straight_leave_and_are_replaced_from_outside():
    poses = simulate(ShapeSettings(10, speed=(2, 2)), 200, FRAME, np.arange(0, 60, 0.5), RNG(0))
    present = poses.radii[..., 0] > 0
    assert set(present.sum(2).ravel()) == {1, 2, 3, 4, 5}
    assert (present == present[:, :1]).all()
    assert 3 <= 2 * poses.radii[present].min() < 2 * poses.radii.max() <= 10
    same = (poses.colour[:, 1:] == poses.colour[:, :-1]).all(-1)
    assert np.allclose(np.linalg.norm(np.diff(poses.centre, axis=1), axis=-1)[same], 1)
    depth = np.minimum(poses.centre + poses.radii, FRAME[::-1] - poses.centre + poses.radii).min(-1)  # into the frame
    replaced = ~same & present[:, 1:]
    assert replaced.sum() > 1000 and depth[present].min() > -1e-6
    assert depth[:, :-1][replaced].max() <= 1 and depth[:, 1:][replaced].max() <= 1


def test_video_shapes_are_the_same_at_any_length_and_leave_the_background_loss():
    def occluded(moments):
        frames, known = (
            torch.zeros(1, len(moments), 32, 96, 3, dtype=torch.uint8),
            torch.ones(1, len(moments) // 4, 32, 96),
        )
        occlude(frames, Targets(None, None, known, known), 0, moments, 0.5, False, RNG(1))
        return frames[0], known[0]

    (frames, known), (half, _) = occluded(np.arange(8) / 8), occluded(np.arange(4) / 4)
    assert torch.equal(frames[::2], half)
    assert not torch.equal(frames[0], frames[1])
    assert torch.equal(frames[::4].amax(-1) > 0, known == 0)


@pytest.mark.parametrize("kind", ["shapes", "cutout"])
def test_an_occluded_evaluation_repeats_and_says_what_it_is(cli, trained, scenes, tmp_path, kind):
    where = ["--data", scenes, "--split", "val"]
    for name, flags in (("clean", []), ("a", ["--occlude", kind]), ("b", ["--occlude", kind])):
        cli("predict", trained, *where, "--out", tmp_path / f"{name}.npz", *flags)
    clean, first, second = (read_scores(tmp_path / f"{name}.npz").values for name in ("clean", "a", "b"))
    assert np.array_equal(first, second) and not np.array_equal(first, clean)
    assert f"occluded on purpose, by {kind}" in cli("evaluate", tmp_path / "a.npz", *where).out
