import json

import numpy as np
import pytest

from road_aar.scoring.bootstrap import interval, resampled_maps
from road_aar.scoring.metrics import mean_average_precision


def split(rng, clips=300):
    truth = rng.random((clips, 8)) < 0.15
    return truth, truth + rng.normal(size=truth.shape)


def test_an_interval_is_as_wide_as_the_spread_between_fresh_splits():
    rng = np.random.default_rng(0)
    spread = np.std([mean_average_precision(*split(rng)) for _ in range(200)])
    low, high = interval(resampled_maps(*split(rng)))
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.25)


def test_pairing_shows_a_gain_that_the_two_intervals_hide():
    truth, scores = split(np.random.default_rng(0))
    first, second = resampled_maps(truth, scores), resampled_maps(truth, scores + 0.05 * truth)
    assert interval(second)[0] < interval(first)[1]
    assert interval(second - first)[0] > 0


def test_evaluate_compares_files(cli, finished, scenes):
    files = [finished / "scores/val.npz", *finished.glob("runs/tiny-standard-8/scores/*val*")]
    where = ["--data", scenes, "--split", "val"]
    whole, member, same = json.loads(cli("evaluate", *files[:2], files[0], *where, "--json").out)
    assert member["difference"] == pytest.approx(member["mAP"] - whole["mAP"])
    assert whole["interval"][0] < whole["mAP"] < whole["interval"][1]
    assert same["difference_interval"] == [0, 0]
    assert "minus the first" in cli("evaluate", *files, *where).out
