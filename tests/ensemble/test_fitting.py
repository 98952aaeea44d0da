import shutil

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from road_aar.ensemble.fitting import fit_fusion
from road_aar.ensemble.fusion import weighted_mean
from road_aar.labels.atomic_activities import CLASSES
from road_aar.scoring.scores import Scores, read_scores
from tests.support import SMALL

RNG = np.random.default_rng(0)
TRUTH = RNG.random((120, 64)) < 0.2
IDS = [str(number) for number in range(len(TRUTH))]


def fitted(signals, budget=1.0):
    """One member for each strength of signal, all of one cost."""
    rng = np.random.default_rng(1)
    members = {
        (f"m{number}", 1): Scores(IDS, list(CLASSES), (signal * TRUTH + rng.random(TRUTH.shape)) / (1 + signal))
        for number, signal in enumerate(signals)
    }
    whole = weighted_mean(list(members.values()), [1] * len(members))
    return fit_fusion(members, whole, TRUTH, lambda chosen: len(chosen) / len(members), budget), whole


def test_members_that_are_noise_lose_their_weight():
    fit, whole = fitted([0, 0.6, 0, 0, 0])
    assert fit.equal_map == pytest.approx(average_precision_score(TRUTH, whole.values))
    assert not fit.kept_equal
    assert fit.weights["m1", 1] > sum(fit.weights.values()) / 2
    assert fit.fitted_map > fit.equal_map + 0.1


def test_equal_members_keep_equal_weights():
    fit, _ = fitted([0.15] * 8)
    assert (fit.kept_equal, fit.weights) == (True, None)


def test_a_fit_to_pure_noise_reports_no_gain():
    fit, _ = fitted([0] * 12)
    assert fit.fitted_map < fit.equal_map + 0.012


def test_the_budget_holds():
    fit, _ = fitted([0.1, 0.4, 0.1, 0.4, 0.1], budget=0.4)
    assert sorted(fit.weights) == [("m1", 1), ("m3", 1)]


def test_the_fit_is_an_ordinary_recipe(cli, refused, finished, tmp_path):
    data = tmp_path / "data"
    cli("synth", "--out", data, "--clips", 1, 12, 1, "--frames", 8, "--size", 32, 96, "--seed", 5)
    runs = shutil.copytree(finished / "runs", tmp_path / "runs")
    fit = ["fit", "demo", "--runs", runs, "--data", data, "--out", tmp_path / "fit.yaml", *SMALL]
    assert "Try --budget" in refused(*fit, "--budget", 0.01)
    assert "cross-validated" in cli(*fit, "--budget", 0.5).out
    ensemble = ["ensemble", tmp_path / "fit.yaml", "--runs", runs, "--data", data, "--out", tmp_path / "s.npz"]
    assert "Not held out" in cli(*ensemble, "--split", "val").out
    assert "Not held out" not in cli(*ensemble, "--split", "test").out
    assert 0 < len(read_scores(tmp_path / "s.npz").about["members"]) < 10


def test_a_split_that_a_member_trained_on_is_refused(refused, finished, scenes, tmp_path):
    words = ["--runs", finished / "runs", "--data", scenes, "--split", "train", "--out", tmp_path / "fit.yaml"]
    assert "trained on train" in refused("fit", "demo", *words, *SMALL)
    assert not (tmp_path / "fit.yaml").exists()
