import csv
import statistics
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import road_aar
from road_aar.models.video_model import Trunk
from road_aar.pipeline.sweep import RESULT_FILES
from road_aar.pipeline.sweep_settings import sweep_settings
from road_aar.pipeline.task_locks import task_lock
from road_aar.scoring import tables
from road_aar.scoring.seeds import margin_of_error
from road_aar.training.learner import Learner
from tests.support import SMALL, weights_digest

HEADS = ["--vary", "head.kind=slots,pooled", "--seeds", 2]


@pytest.fixture
def sweep(scenes, tmp_path):
    return lambda name, *more, config="tiny": [
        "sweep",
        config,
        "--data",
        scenes,
        "--out",
        tmp_path / name,
        *SMALL,
        *more,
    ]


def results(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


def test_the_table_is_that_of_separate_runs_also_after_kills(cli, sweep, scenes, trained, tmp_path, monkeypatch):
    cli(*sweep("whole", *HEADS))
    slots, pooled = results(tmp_path / "whole")
    runs = [trained, tmp_path / "whole/runs/head.kind-slots-seed1"]
    maps = [road_aar.evaluate(road_aar.predict(run, scenes, "val"), scenes, "val")["mAP"] for run in runs]
    assert [float(slots[key]) for key in ("mAP", "mAP_std")] == pytest.approx(
        [statistics.mean(maps), statistics.stdev(maps)], abs=1e-6
    )
    low, difference, high = (float(pooled[f"difference{end}"]) for end in ("_low", "", "_high"))
    assert low < difference < high and difference == pytest.approx(float(pooled["mAP"]) - float(slots["mAP"]), abs=2e-6)
    assert (pooled["head.kind"], pooled["synthetic"], pooled["held_out"]) == ("pooled", "True", "True")
    scored = sum(
        value is not None
        for value in road_aar.evaluate(road_aar.predict(trained, scenes, "val"), scenes, "val")["AP"].values()
    )
    assert (
        int(slots["classes"]) == scored < 64
        and f"over {scored} classes" in (tmp_path / "whole/results.tex").read_text()
    )

    learn = Learner.learn
    for steps in (4, 8):
        left = iter(range(steps))
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(
                Learner,
                "learn",
                lambda *given, left=left: learn(*given) if next(left, None) is not None else sys.exit(),
            )
            cli(*sweep("killed", *HEADS))
    cli(*sweep("killed", *HEADS))
    for name in RESULT_FILES:
        assert (tmp_path / "killed" / name).read_text() == (tmp_path / "whole" / name).read_text()
    assert "Not held out" in cli(*sweep("whole", *HEADS, "--best")).out


def test_a_run_that_another_process_has_is_left_to_it(cli, sweep, tmp_path):
    cli(*sweep("a", *HEADS[:2], "--seeds", 1))
    with task_lock("head.kind-slots-seed1", tmp_path / "a", wait=True):
        assert "Other processes have taken head.kind-slots-seed1." in cli(*sweep("a", *HEADS)).out
    assert not (tmp_path / "a/results.csv").exists()  # it was of one seed
    assert cli(*sweep("a", *HEADS)).err.count("Training ") == 1
    assert [row["seeds"] for row in results(tmp_path / "a")] == ["2", "2"]


def test_four_settings_on_a_frozen_trunk_run_it_as_often_as_one(cli, sweep, trained, monkeypatch):
    windows, forward = [], Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda trunk, frames: windows.append(len(frames)) or forward(trunk, frames))
    counts = []
    for name, rates in (("one", "1e-3"), ("four", "1e-3,2e-3,3e-3,4e-3")):
        cli(*sweep(name, "--vary", f"train.lr={rates}", "--seeds", 1, "train.checkpointing=false", config=trained))
        counts.append(sum(windows) - sum(counts))
    assert counts[0] == counts[1] > 0


def test_heads_that_share_a_loaded_backbone_end_as_they_would_alone(cli, sweep, scenes, trained, tmp_path):
    frozen = [f"model.weights={trained}", "train.calibration_clips=2"]
    cli(*sweep("both", *HEADS[:2], "--seeds", 1, *frozen))
    cli("train", "tiny", "--data", scenes, "--out", tmp_path / "alone", *SMALL, *frozen, "head.kind=pooled")
    assert weights_digest(tmp_path / "alone") == weights_digest(tmp_path / "both/runs/head.kind-pooled-seed0")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "head.kind=slots,poled"], "Did you mean pooled?"),
        (["--vary", "head.knid=slots"], "Did you mean kind?"),
        (["--vary", "head.kind"], "Write KEY=A,B"),
        (["--vary", "head.kind=slots,", "pooled"], "Write KEY=A,B"),
        (["--vary", "head.kind=slots,slots"], "twice"),
        (["--vary", "train.seed=1,2"], "--seeds"),
        (["--vary", "train.epochs=1,2"], "both varied and set"),
        (["--seeds", 0], "--seeds must be"),
        (["--split", "test"], "has no labels"),
    ],
)
def test_a_mistake_is_refused_before_any_training(refused, sweep, tmp_path, words, message):
    assert message in refused(*sweep("a", *words))
    assert not (tmp_path / "a/runs").exists()


def test_values_may_be_lists_and_every_combination_is_a_setting():
    settings = sweep_settings(["input.size=[32,96], [64,192]", "model.branch=['Z1-Z2:C','Z1-Z3:C'],standard"])
    assert [list(each.varied.values()) for each in settings[1:3]] == [
        ["[32,96]", "standard"],
        ["[64,192]", "['Z1-Z2:C','Z1-Z3:C']"],
    ]


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4, unique=True))
def test_any_name_gives_one_plain_folder(names):
    for name in names:
        folder = sweep_settings([], {name: {}})[0].folder_name
        assert folder and len(folder) < 100 and folder[0] != "." and not set(folder) & set("/\\: \0")


def test_the_interval_is_students_for_seeds_alone_and_normal_for_clips_alone():
    differences = np.array([0.01, 0.03, 0.08])
    expected = stats.ttest_1samp(differences, 0).confidence_interval().high - differences.mean()
    assert margin_of_error(np.repeat(differences[:, None], 50, 1)) == pytest.approx(expected)
    assert margin_of_error(np.array([[0, *[-0.1, 0.1] * 50]])) == pytest.approx(0.196, abs=1e-3)


def test_a_name_stays_text_in_every_table():
    row = {"seeds": 1, "mAP": 0.5, "mAP_std": None, "difference": None, "held_out": True}
    rows = [row | {"setting": "[a_b] 5% & <i>|\\input"}]
    assert r"\[a_b\] 5% \& \<i\>\|\\input" in tables.as_markdown(rows)
    assert r"{}[a\_b] 5\% \& \ensuremath{<}" in tables.as_latex(rows) and r"\input" not in tables.as_latex(rows)
    assert tables.as_csv([["=1+1", "-0.5", -0.5, None]]) == "'=1+1,-0.5,-0.500000,\n"
