"""`search` against a plain loop over the segments."""

import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import road_aar
from tools.generated_index import empty_index, write_part

CLASSES = ("Z1-Z2:K", "Z3-Z1:K", "start", "it's")


def plain_search(scores, wanted, companions, least_seconds):
    for number, of_input in enumerate(scores):
        for column in wanted:
            happening = [set(np.flatnonzero(row >= 0.5)) for row in of_input]
            counts = [column in now and all(now & each - {column} for each in companions) for now in happening]
            for is_hit, run in groupby(range(len(of_input)), counts.__getitem__):
                first, *_, last = 2 * list(run)
                if is_hit and 4 * (last - first) + 8 >= least_seconds:
                    yield (
                        of_input[first : last + 1, column].max(),
                        str(number),
                        CLASSES[column],
                        4 * first,
                        4 * last + 8,
                    )


@given(
    seed=st.integers(0, 999),
    company=st.lists(st.sampled_from([("*:K", {0, 1}), ("it's", {3}), ("START", {2})]), max_size=2),
    seconds=st.sampled_from([0, 12, 13]),
    top=st.none() | st.integers(1, 9),
)
def test_company_duration_and_top(seed, company, seconds, top):
    scores = np.random.default_rng(seed).random((4, 7, len(CLASSES)), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        index = empty_index(Path(folder), CLASSES)
        write_part(index, 0, ["0", "1", "2"], scores[:3])
        write_part(index, 1, ["3"], scores[3:])
        patterns = [pattern for pattern, _ in company]
        hits = road_aar.search(folder, "*:K", together_with=patterns, min_duration=seconds, top=top)
    expected = sorted(plain_search(scores, [0, 1], [columns for _, columns in company], seconds), reverse=True)
    assert [(hit.sighting.score, hit.source.input, *hit.sighting[:3]) for hit in hits] == expected[:top]
    assert all(hit.peak_scores[hit.sighting.activity] == hit.sighting.score for hit in hits)


def test_unsure_moments_are_nearest_to_the_threshold_and_do_not_overlap(tmp_path):
    scores = np.array([[0.99, 0.45, 0.52, 0.0, 0.3, 0.0], [0.4, 0.0, 0.0, 1.0, 0.0, 0.9]])[..., None]
    write_part(empty_index(tmp_path, ("a",)), 0, ["x", "y"], scores)
    found = [(hit.source.input, hit.sighting.start) for hit in road_aar.search(tmp_path, unsure=True, top=3)]
    assert found == [("x", 8), ("y", 0), ("x", 16)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--find", "'; drop table x; --"], "No activity fits"),
        (["--with", "*:P"], "has none of those"),
        (["--top", 0], "1 or more"),
        (["--unsure"], "how many with --top"),
        (["--threshold", "nan"], "from 0 to 1"),
        (["--min-duration", -1], "0 seconds or more"),
        (["--cut", "cuts"], "There are 501 hits"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(refused, tmp_path, words, message):
    write_part(empty_index(tmp_path, ("a",)), 0, list(map(str, range(501))), np.ones((501, 1, 1)))
    assert message in refused("search", tmp_path, *words)
