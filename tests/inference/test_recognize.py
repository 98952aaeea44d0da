import csv
import json

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_recall_curve

import road_aar
from road_aar.data.datasets.taco import TacoDataset
from road_aar.inference.recognition import Recognition
from road_aar.inference.segments import segments
from road_aar.labels.atomic_activities import CLASSES
from road_aar.models.card import read_card
from road_aar.models.saved import load_model, save_model
from road_aar.scoring.scores import read_scores
from road_aar.scoring.thresholds import best_f1, choose_thresholds
from road_aar.storage.model_locations import resolve_model_file
from tests.support import folder_of, frames_of, lossless

SIZE = (32, 96)


@pytest.fixture(scope="module")
def footage(scenes):
    """The val clips' frames, (7, 18, height, width, 3)."""
    return np.stack([clip.source(SIZE).read(range(18), SIZE) for clip in TacoDataset(scenes).clips("val")])


def test_a_short_video_its_folder_and_its_array_score_as_in_predict(cli, trained, scenes, footage, tmp_path):
    expected = road_aar.predict(trained, scenes, "val", precision="fp32").values[0]
    folder = folder_of(scenes, "val")
    inputs = lossless(tmp_path / "a.mkv", footage[0], 5), folder, folder / "rgb/downsampled"
    entries = json.loads(cli("recognize", trained, *inputs, "--json", "--precision", "fp32").out)
    assert [list(entry["scores"]) for entry in entries] == [list(CLASSES)] * 3
    for scores in (
        *(entry["scores"] for entry in entries),
        road_aar.load(trained, precision="fp32").score(footage[0]).scores,
    ):
        assert list(scores.values()) == pytest.approx(expected, abs=1e-6)


def test_an_ensemble_scores_as_in_run(finished, footage):
    model = road_aar.load(finished)
    assert model.score(footage[2]).timeline[0] == pytest.approx(
        read_scores(finished / "scores/val.npz").values[2], abs=2e-3
    )
    assert model.thresholds == json.loads((finished / "metrics.json").read_text())["thresholds"]


@pytest.mark.parametrize("count", [376, 377, 378])
def test_ten_and_thirty_frames_a_second_give_one_timeline(trained, footage, tmp_path, count):
    frames = np.stack([np.roll(frame, shift, 1) for frame in footage.reshape(-1, *SIZE, 3) for shift in range(3)])[
        :count
    ]
    model = road_aar.load(trained)
    fast, slow = (
        model.score(lossless(tmp_path / "30.mkv", frames, 30)),
        model.score(lossless(tmp_path / "10.mp4", frames[::3], 10)),
    )
    assert fast.segments == slow.segments
    assert len(np.unique(fast.timeline, axis=0)) == 6
    assert np.array_equal(fast.timeline, slow.timeline)


def test_a_segment_scores_the_frames_of_its_own_time(trained, footage):
    model, frames = road_aar.load(trained, seconds=8, precision="fp32"), footage.reshape(-1, *SIZE, 3)
    result = model.score(frames, fps=1)
    assert result.segments[19] == (76, 84)
    assert result.timeline[19] == pytest.approx(model.score(frames[76:84], fps=1).timeline[0], abs=1e-6)


@given(st.floats(0.01, 500), st.floats(0.2, 30))
def test_segments_cover_the_footage(duration, seconds):
    starts, ends = np.array(segments(duration, seconds)).T
    assert (starts[0], ends[-1]) == (0, pytest.approx(duration, abs=0.11))
    assert (np.diff(starts) >= 0).all() and (np.diff(starts) <= seconds / 2 + 2e-3).all()


def test_a_taller_frame_is_cut_and_not_squeezed(trained, footage):
    model = road_aar.load(trained)
    assert model.score(np.pad(footage[0], ((0, 0), (11, 11), (0, 0), (0, 0)))).scores == model.score(footage[0]).scores


def test_neighbouring_segments_join_into_sightings():
    timeline = np.array([[0.6], [0.9], [0.1], [0.2], [0.7]])
    result = Recognition("", ["C1-C2:P"], [(start, start + 2) for start in range(5)], timeline, {"C1-C2:P": 0.5})
    assert result.sightings() == [("C1-C2:P", 0, 3, 0.9), ("C1-C2:P", 4, 6, 0.7)]
    assert result.sightings("C1-C2:P") == result.sightings() and result.sightings("C1-C2:P+") == []


@given(st.integers(0, 1000))
def test_a_threshold_has_the_best_f1(seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(40) < 9
    scores = np.round(0.3 * truth + 0.7 * rng.random(40), 1)
    precision, recall, _ = precision_recall_curve(truth, scores)
    _, threshold = best_f1(truth, scores)
    assert f1_score(truth, scores >= threshold) == pytest.approx(
        max(2 * precision * recall / (precision + recall + 1e-12))
    )


@given(st.integers(0, 1000), st.floats(0.1, 30))
def test_five_val_clips_leave_thresholds_near_the_default(seed, spread):
    rng = np.random.default_rng(seed)
    truth = rng.random((5, 20)) < 0.4
    scores = 1 / (1 + np.exp(-spread * (rng.normal(size=truth.shape) + truth - 1.5)))
    assert np.abs(np.array(choose_thresholds(truth, scores)) - 0.5).max() < 0.21


def test_many_val_clips_give_nearly_the_best_f1_on_new_ones_and_useless_scores_move_nothing():
    rng = np.random.default_rng(0)
    truth = rng.random((2, 1000, 8)) < 0.1
    scores = 1 / (1 + np.exp(-(rng.normal(size=truth.shape) + 3 * truth - np.linspace(0, 4, 8))))
    best = np.mean([best_f1(*column)[0] for column in zip(truth[1].T, scores[1].T, strict=True)])
    chosen, default = (
        f1_score(truth[1], scores[1] >= each, average="macro") for each in (choose_thresholds(truth[0], scores[0]), 0.5)
    )
    assert chosen > best - 0.03 > default + 0.1
    assert choose_thresholds(truth[0], rng.random((1000, 8))) == [0.5] * 8


def test_thresholds_travel_with_the_model(trained, tmp_path):
    card, thresholds = (
        read_card(resolve_model_file(trained)),
        dict(zip(CLASSES, np.linspace(0.1, 0.9, 64).tolist(), strict=True)),
    )
    save_model(load_model(resolve_model_file(trained)), tmp_path / "m.safetensors", card.lineage, 1, thresholds)
    assert road_aar.load(tmp_path / "m.safetensors").thresholds == pytest.approx(thresholds)
    assert list(card.thresholds) == list(CLASSES)


def test_a_search_that_finds_nothing_says_so_beside_its_empty_table(cli, trained, scenes):
    outcome = cli("recognize", trained, frames_of(scenes, "val")[0].parent, "--find", "*:P", "--threshold", 1, "--csv")
    assert len(outcome.out.splitlines()) == 1 and "Nothing was found; the nearest is C" in outcome.err


def test_a_pattern_filters_and_ranks_and_names_stay_text(cli, trained, footage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frames in zip(("=1+1.mp4", "b.mp4", "c.mp4"), footage, strict=False):
        lossless(tmp_path / name, frames, 5)
    (tmp_path / "broken.mp4").touch()
    outcome = cli("recognize", trained, ".", "--find", "z1-z4:k", "--threshold", 0, "--csv", status=1)
    rows = list(csv.DictReader(outcome.out.splitlines()))
    assert sorted(row["input"] for row in rows) == ["./=1+1.mp4", "b.mp4", "c.mp4"]
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert "broken.mp4 is cut short" in outcome.err
    assert "a two-wheeler turns left from the ego's road" in cli("recognize", trained, "b.mp4", "--threshold", 0).out


@pytest.mark.parametrize("name", ["look.mp4", "look.gif"])
def test_the_attention_video_is_as_long_as_the_footage(cli, refused, finished, footage, tmp_path, name):
    words = ["recognize", finished, lossless(tmp_path / "a.mp4", footage[:2].reshape(-1, *SIZE, 3), 8), "--attention"]
    cli(*words, tmp_path / name, "--threshold", 0)
    with av.open(str(tmp_path / name)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(frames) == 45
    assert np.abs(frames[0].astype(int) - frames[-1]).mean() > 2
    assert "is an input" in refused(*words, tmp_path / "a.mp4")
