import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from road_aar.config.sections import WindowLength
from road_aar.data.windows import windows


def test_a_hundred_frames_give_ten_windows_of_sixteen():
    assert windows(100, WindowLength(16)).tolist() == [list(range(start, start + 96, 6)) for start in range(10)]
    assert windows(100, WindowLength(16), "middle").tolist() == [list(range(5, 100, 6))]


def test_a_short_clip_is_sampled_evenly():
    assert windows(4, WindowLength(8)).tolist() == [[0, 0, 1, 1, 2, 2, 3, 3]]


@given(st.integers(1, 3000), st.integers(1, 128))
def test_windows_are_distinct_ordered_and_inside_the_clip(count, length):
    found = windows(count, WindowLength(length))
    assert found.shape[1] == length
    assert 1 <= len(np.unique(found, axis=0)) == len(found) <= 50
    assert found.min() == 0
    assert found.max() == count - 1 or (len(found) == 50 and found.max() < count)
    assert (np.diff(found) >= (count >= length)).all()


@pytest.mark.parametrize("sampling", ["all", "middle"])
def test_a_spread_window_reaches_over_the_whole_clip(sampling):
    assert windows(7, WindowLength(4, spread=True), sampling).tolist() == [[0, 1, 3, 5]]


def test_a_number_of_windows_is_spread_evenly():
    assert windows(100, WindowLength(64), "4")[:, 0].tolist() == [4, 13, 23, 32]  # of 37
    assert windows(100, WindowLength(32), "50").tolist() == windows(100, WindowLength(32)).tolist()
    assert windows(100, WindowLength(16), "1").tolist() == windows(100, WindowLength(16), "middle").tolist()
