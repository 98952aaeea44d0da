import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from road_aar.events.histogram import OFF, ON, Events, histogram
from road_aar.events.transforms import EventDrop, EventMix, Geo, RandomErasing, ShapeAug, with_shapes
from road_aar.events.warping import ZoomFlip

RNG = np.random.default_rng


def counts(*shape):
    return torch.from_numpy(RNG(0).poisson(0.4, shape)).float()


def test_a_histogram_worked_out_on_paper():
    events = Events(*np.array([(100, 0, 0, 1), (149, 0, 0, 1), (150, 2, 1, 0), (200, 2, 1, 1)]).T)
    frames = histogram(events, 2, (2, 3))
    assert {tuple(place): frames[tuple(place)] for place in frames.nonzero().tolist()} == {
        (0, ON, 0, 0): 2, (1, OFF, 1, 2): 1, (1, ON, 1, 2): 1,
    }  # fmt: skip


@given(
    st.integers(0, 300), st.integers(1, 12), st.sampled_from([1, 5, 10**9]), st.sampled_from([0, 1_700_000_000 * 10**6])
)
def test_a_histogram_sums_to_the_number_of_events(count, bins, duration, start):
    t, x, y, p = RNG(count).integers((duration, 5, 4, 2), size=(count, 4)).T
    assert histogram(Events(start + t, x.astype(np.uint8), y, p.astype(bool)), bins, (4, 5)).sum() == count


def test_a_moving_shape_gives_on_in_front_off_behind_and_nothing_inside():
    cover = torch.zeros(1, 2, 3, 12, dtype=torch.bool)
    cover[0, 0, 1, 2:7] = cover[0, 1, 1, 4:9] = True  # two pixels to the right
    real = torch.tensor([1.0, 5.0])[:, None, None].expand(1, 1, 2, 3, 12)  # the mean is 3
    result = with_shapes(real, cover, 0, RNG(0))[0, 0]
    assert result[OFF, 1].tolist() == [1, 1, 3, 3, 0, 0, 0, 0, 0, 1, 1, 1]
    assert result[ON, 1].tolist() == [5, 5, 0, 0, 0, 0, 0, 3, 3, 5, 5, 5]
    assert torch.equal(result[:, [0, 2]], real[0, 0, :, [0, 2]])


def test_noise_drops_a_fifth_of_the_simulated_events():
    empty = torch.zeros(16, 10, 2, 80, 80)
    assert ShapeAug()(empty, RNG(0)).sum() / ShapeAug(noise=0)(empty, RNG(0)).sum() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("kind", [ShapeAug, Geo, EventDrop, RandomErasing])
def test_a_transform_takes_a_sample_or_a_batch_and_leaves_it_as_it_is(kind):
    batch = counts(200, 4, 2, 20, 30)
    changed = (kind(p=0.5)(batch, RNG(0)) != batch).flatten(1).any(1).float().mean()
    assert changed == pytest.approx(0.375 if kind is EventDrop else 0.5, abs=0.09)
    assert torch.equal(batch, counts(200, 4, 2, 20, 30))
    outcomes = []
    for _ in range(2):
        torch.manual_seed(3)
        outcomes.append(kind()(batch[0].short().mT))
    assert torch.equal(*outcomes) and outcomes[0].shape == (4, 2, 30, 20)
    with pytest.raises(ValueError, match="T, 2, H, W"):
        kind()(batch[0].movedim(1, -1))


def test_geo_flips_exactly_and_turns_without_distortion():
    sample = counts(3, 2, 20, 30)
    assert torch.equal(Geo(0, 1, 0)(sample), sample.flip(-1))
    dots = torch.zeros(50, 1, 2, 41, 81)
    dots[..., 19:22, 54:57] = 1
    for dot in Geo(0, 0, 90)(dots, RNG(0)):
        assert (dot[0, 0].nonzero().float().mean(0) - torch.tensor([20, 40])).norm() == pytest.approx(15, abs=0.6)


def test_event_drop_only_removes_and_takes_the_papers_share():
    batch = counts(600, 10, 2, 20, 20)
    dropped = EventDrop()(batch, RNG(0))
    assert (dropped <= batch).all() and (dropped == dropped.round()).all()
    assert 1 - dropped.sum() / batch.sum() == pytest.approx((0 + 0.5 + 0.0275 + 0.5) / 4, abs=0.03)


def test_event_mix_weighs_labels_by_each_samples_share_of_its_events():
    batch = torch.stack([torch.full((5, 2, 20, 20), value) for value in (1.0, 7.0)])
    mixed, labels = EventMix()(batch, torch.eye(2), RNG(0))
    share = (mixed[0] == 7).float().mean().item()
    assert 0.02 < share < 0.98
    assert labels[0].tolist() == pytest.approx([1 - share, share], abs=1e-5)


def test_boxes_follow_the_zoom_and_the_flip():
    batch = torch.zeros(40, 1, 2, 60, 80)
    batch[..., 20:35, 15:45] = 1
    frames, boxes = ZoomFlip()(batch, [np.array([[15, 20, 45, 35, 1.0]])] * 40, RNG(0))
    for frame, (box,) in zip(frames, boxes, strict=True):
        places = frame[0, 0].nonzero().flip(1).numpy()
        assert box == pytest.approx([*places.min(0), *(places.max(0) + 1), 1], abs=0.51)
