"""Event AP and false alarms, against sums done on paper."""

import json

import numpy as np
import pytest

from road_aar.scoring.event_metrics import peaks
from road_aar.storage.fingerprints import file_fingerprint
from tests.support import encode, moving
from tools.generated_index import empty_index, write_part


@pytest.fixture
def evaluate(cli, tmp_path):
    """Two minutes, with hits from 8 to 20 s (0.9) and from 60 to 68 s (0.8), and a weak peak from 100 to 108 s."""
    scores = np.zeros((1, 29, 1))
    scores[0, [2, 3, 15, 25], 0] = 0.9, 0.6, 0.8, 0.3
    video = encode(tmp_path / "a.mp4", moving(120), rate=1)
    write_part(empty_index(tmp_path / "index", ("Z1-Z2:C",)), 0, [file_fingerprint(video)], scores)

    def run(rows, *words):
        (tmp_path / "a.csv").write_text("path,split,start,end,activities\n" + "".join(f"a.mp4,val,{r}\n" for r in rows))
        command = ["evaluate", tmp_path / "index", "--data", tmp_path / "a.csv", "--split", "val", *words]
        assert "per hour" in cli(*command).out
        return json.loads(cli(*command, "--json").out)

    return run


def test_whole_recordings(evaluate):
    """The first two rows are one event. The ranking is right, wrong, right; the last overlaps its event by 3/8."""
    rows = ["10,14,Z1-Z2:C", "14,20,Z1-Z2:C", "40,45,Z1-Z2:C", "101,104,Z1-Z2:C"]
    result = evaluate(rows, "--whole")
    assert [result[f"event_AP@{each}"] for each in (0.1, 0.3, 0.5)] == pytest.approx([5 / 9, 5 / 9, 1 / 3])
    assert [result[key] for key in ("events", "found", "false_alarms_per_hour")] == pytest.approx([3, 1, 30])
    assert evaluate(rows, "--whole", "--threshold", 0.85)["false_alarms"] == 0


def test_time_without_a_row_does_not_count(evaluate):
    result = evaluate(["100,108,Z1-Z2:C", "60,68,", "64,72,"])
    assert [result[key] for key in ("event_AP@0.5", "false_alarms", "hours")] == pytest.approx([1 / 2, 1, 20 / 3600])


def test_a_peaks_shoulder_is_no_peak_and_a_gap_parts_two():
    values, follows = np.array([0.1, 1, 0.6, 0.3, 0.1, 0.5, 0.4]), np.array([0, 1, 1, 1, 1, 1, 0], bool)
    assert peaks(values, follows) == [(1, 1, 2), (0.5, 5, 5), (0.4, 6, 6)]


def test_a_split_without_any_event_is_refused(evaluate, refused, tmp_path):
    (tmp_path / "a.csv").write_text("path,split,start,end,activities\na.mp4,val,60,68,\na.mp4,train,0,8,Z1-Z2:C\n")
    message = refused("evaluate", tmp_path / "index", "--data", tmp_path / "a.csv", "--split", "val")
    assert "the split has no labels" in message
