import json
import pickle
import pickletools
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from road_aar.labels.atomic_activities import CLASSES
from road_aar.scoring.bootstrap import weighted_average_precisions
from road_aar.scoring.metrics import mean_average_precision
from tests.support import SHARED, ids_of, needs_shared


def save(path, ids, classes, scores):
    np.savez(path, ids=np.array(ids), classes=np.array(classes), scores=scores)
    return path


def random_scores(count):
    return np.random.default_rng(0).random((count, 64), np.float32)


def test_average_precision_on_a_case_worked_by_hand():
    truth = np.array([[1, 0, 0], [0, 0, 1], [1, 0, 0]], bool)
    scores = np.array([[0.9, 0.5, 0.1], [0.8, 0.5, 0.2], [0.7, 0.5, 0.3]])
    assert mean_average_precision(truth, scores) == pytest.approx(((1 + 2 / 3) / 2 + 1 / 2) / 2)


@given(st.integers(0, 2**32))
def test_map_ignores_the_order_of_clips_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth, scores, order = rng.random((20, 3)) < 0.4, rng.integers(0, 4, (20, 3)) / 4, rng.permutation(20)
    assert mean_average_precision(truth[order], scores[order]) == pytest.approx(mean_average_precision(truth, scores))


@needs_shared
def test_tacos_val_labels_score_as_in_scikit_learn_in_any_order(cli, tmp_path):
    for name in ("taco_val_data.json", "taco_val_label.json"):
        shutil.copy(SHARED / "taco" / name, tmp_path)
    ids, labels = ids_of(tmp_path, "val"), json.loads((tmp_path / "taco_val_label.json").read_text())
    truth = np.array([labels[clip_id]["agents"] for clip_id in ids])
    scores = (0.8 * random_scores(977) + 0.2 * truth).astype(np.float32)
    path = save(tmp_path / "s.npz", ids[::-1], CLASSES[::-1], scores[::-1, ::-1])
    found = json.loads(cli("evaluate", path, "--data", tmp_path, "--split", "val", "--json").out)
    blocks = {
        "": (0, 64),
        "@C": (0, 12),
        "@C+": (12, 24),
        "@K": (24, 36),
        "@K+": (36, 48),
        "@P": (48, 56),
        "@P+": (56, 64),
    }
    for name, (start, stop) in blocks.items():
        assert found[f"mAP{name}"] == pytest.approx(
            average_precision_score(truth[:, start:stop], scores[:, start:stop])
        )
    assert found["AP"]["Z1-Z4:C"] == pytest.approx(average_precision_score(truth[:, 2], scores[:, 2]))
    assert (found["label_file"], found["synthetic"]) == ("taco_val_label.json", False)


def test_evaluate_names_what_it_left_out_and_that_scenes_are_synthetic(cli, refused, scenes, tmp_path):
    path = save(tmp_path / "s.npz", ids_of(scenes, "val"), CLASSES, random_scores(7))
    text = cli("evaluate", path, "--data", scenes, "--split", "val").out
    assert "for lack of a positive: Z" in text
    assert "synthetic scenes" in text
    assert "has no labels" in refused("evaluate", path, "--data", scenes, "--split", "test")


def test_the_submission_has_the_challenges_form_and_loads_under_numpy_1(cli, scenes, tmp_path):
    shutil.copy(scenes / "taco_test_data.json", tmp_path)
    ids, scores = ids_of(scenes, "test"), random_scores(5)
    path = save(tmp_path / "s.npz", ids[::-1], CLASSES[::-1], scores[::-1, ::-1].astype(np.float64))
    cli("submit", path, "--data", tmp_path, "--split", "test", "--out", tmp_path / "s.zip")
    with zipfile.ZipFile(tmp_path / "s.zip") as archive:
        assert archive.namelist() == ["prediction_results.pkl"]
        content = archive.read("prediction_results.pkl")
    assert b"_core" not in content
    assert max(code.proto for code, _, _ in pickletools.genops(content)) <= 4
    table = pickle.loads(content)
    assert all(type(clip_id) is str for clip_id in table)
    for clip_id, row in zip(ids, scores, strict=True):
        assert table[clip_id].dtype == np.float32
        assert np.array_equal(table[clip_id], row[None])


def with_value(scores, value):
    scores[2, 3] = value
    return scores


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda i, c, s: (i[1:], c, s[1:]), "missing 1 of the split's ids (synthetic_0/test_0/0)"),
        (lambda i, c, s: ([*i, i[0]], c, s[[0, 1, 2, 3, 4, 0]]), "repeated ids: synthetic_0/test_0/0"),
        (lambda i, c, s: ([*i, "a/b/c"], c, s[[0, 1, 2, 3, 4, 0]]), "not in the split (a/b/c)"),
        (lambda i, c, s: (i, c, with_value(s, np.nan)), "NaN for Z2-Z1:C of synthetic_0/test_0/2"),
        (lambda i, c, s: (i, c, with_value(s, 1.5)), "1.5 for Z2-Z1:C"),
        (lambda i, c, s: (i, c[:63], s[:, :63]), "63 classes, and lacks C4-C3:P+"),
        (lambda i, c, s: (i, c, s.T), "of shape (64, 5)"),
        (lambda i, c, s: (i, ["car", *c[1:]], s), "lacks Z1-Z2:C"),
        (lambda i, c, s: (np.array(i, object), c, s), "plain arrays"),
    ],
)
def test_submit_names_the_fault_and_writes_nothing(refused, scenes, tmp_path, spoil, message):
    path = save(tmp_path / "s.npz", *spoil(ids_of(scenes, "test"), CLASSES, random_scores(5)))
    assert message in refused("submit", path, "--data", scenes, "--split", "test", "--out", tmp_path / "s.zip")
    assert list(tmp_path.iterdir()) == [path]


def test_an_output_never_replaces_another_kind_of_file(refused, scenes, tmp_path):
    path = save(tmp_path / "s.npz", ids_of(scenes, "test"), CLASSES, random_scores(5))
    assert "is an input" in refused("submit", path, "--data", scenes, "--split", "test", "--out", path)


@given(st.integers(0, 2**32), st.integers(1, 30), st.integers(1, 40))
def test_average_precision_is_scikit_learns_with_ties_and_weights(seed, clips, levels):
    rng = np.random.default_rng(seed)
    truth, scores = rng.random((clips, 3)) < 0.4, rng.integers(levels, size=(clips, 3)) / levels
    weights = rng.integers(3, size=(2, clips))
    for (row, column), value in np.ndenumerate(weighted_average_precisions(truth, scores, weights)):
        if (weights[row] * truth[:, column]).any():
            expected = average_precision_score(truth[:, column], scores[:, column], sample_weight=weights[row])
            assert value == pytest.approx(expected)
        else:
            assert np.isnan(value)


def test_each_of_many_resamples_has_the_precision_that_it_has_alone():
    rng = np.random.default_rng(0)
    truth, scores, weights = rng.random((40, 3)) < 0.2, rng.random((40, 3)), rng.integers(3, size=(150, 40))
    alone = np.concatenate([weighted_average_precisions(truth, scores, row[None]) for row in weights])
    np.testing.assert_allclose(weighted_average_precisions(truth, scores, weights), alone)
