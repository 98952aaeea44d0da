import numpy as np
import pytest

import road_aar
from road_aar.data.datasets.csv_rows import parse_manifest
from road_aar.data.datasets.opening import open_dataset
from tests.support import SHARED, SMALL, encode, lossless, moving, needs_shared

HEADER = "path,split,activities,start,end\n"


@pytest.fixture
def drive(tmp_path):
    return lossless(tmp_path / "drive.mp4", moving(120), 10)


def table(tmp_path, *rows):
    (tmp_path / "clips.csv").write_text(HEADER + "\n".join(rows))
    return tmp_path / "clips.csv"


def test_a_row_with_times_scores_as_that_stretch_would_in_a_file_of_its_own(trained, drive, tmp_path):
    for number, (first, after) in enumerate([(0, 36), (53, 80), (95, 120)]):
        lossless(tmp_path / f"{number}.mp4", moving(120)[first:after], 10)
    timed = ["drive.mp4,val,Z1-Z2:C,,3.6", "drive.mp4,val,,0:05.3,00:00:08", "drive.mp4,val,,9.5,"]
    scores = road_aar.predict(
        trained, table(tmp_path, *timed, *(f"{n}.mp4,val," for n in range(3))), "val", precision="fp32"
    )
    assert scores.ids[:3] == ["drive.mp4@0-3.6", "drive.mp4@5.3-8", "drive.mp4@9.5-"]
    assert scores.values[:3] == pytest.approx(scores.values[3:], abs=1e-6)
    assert np.abs(scores.values[0] - scores.values[1]).max() > 1e-4


def test_only_stretches_that_overlap_training_are_not_held_out(drive, tmp_path):
    train = ["drive.mp4,train,Z1-Z2:C,0,3", "drive.mp4,train,,3,6"]
    model = road_aar.train("tiny", table(tmp_path, *train), tmp_path / "run", SMALL)
    assert road_aar.load(model).seconds == pytest.approx(3)
    marks = [
        road_aar.predict(model, table(tmp_path, f"drive.mp4,val,,{start},9"), "val").about["held_out"]
        for start in (6, 5.9)
    ]
    assert marks == [True, False]


def test_a_stretch_of_a_video_has_the_shape_of_its_pixels(tmp_path):
    encode(tmp_path / "drive.mp4", moving(30), rate=10, stretch=2)
    (clip,) = open_dataset(table(tmp_path, "drive.mp4,train,,1,2")).clips("train")
    assert clip.copies[0].pixel_aspect == 2


@needs_shared
def test_the_reference_tables():
    timed, short = (open_dataset(SHARED / "footage" / name) for name in ("timed.csv", "short_row.csv"))
    assert [len(clip.copies[0]) for clip in timed.clips("train")] == [18, 18, 18]
    assert timed.labels("train", timed.ids("train")).activities.sum(1).tolist() == [3, 3, 3]
    assert (short.ids("train"), short.ids("val")) == (["one.mp4"], ["three.mp4"])


def test_a_row_may_be_shorter_than_the_header():
    (row,) = parse_manifest("path,split,activities,notes,start,end\na.mp4,train,c+42")
    assert (row.activities, row.span) == ({"Z4-Z2:C+"}, None)


@pytest.mark.parametrize(
    ("text", "seconds"), [("95.5", 95.5), ('"95,5"', 95.5), ("1:35.5", 95.5), ("1:01:35", 3695), ("90:00", 5400)]
)
def test_times_are_read_as_people_write_them(text, seconds):
    assert parse_manifest(f"{HEADER}a.mp4,train,,0,{text}")[0].span == (0, seconds)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("5,3", "not after the start"),
        ("-1,3", "must be seconds"),
        ("0,1:75", "over 59"),
        ('0,"1,200"', "thousands or decimals"),
        ("20,24", "lasts 12.0 s, so it has no clip from 20 to 24 s"),
        ("00:05:00,00:09:00", "lasts 12.0 s"),  # a spreadsheet's reading of 0:05 and 0:09
    ],
)
def test_wrong_times_are_explained(refused, drive, tmp_path, times, message):
    assert message in refused("check", "--data", table(tmp_path, f"drive.mp4,train,Z1-Z2:C,{times}"))


def test_a_long_recording_among_short_clips_is_refused(refused, tmp_path):
    for name, rate in (("a", 10), ("b", 10), ("c", 10), ("long", 1)):
        encode(tmp_path / f"{name}.mp4", moving(45), rate=rate)
    data = table(tmp_path, *(f"{name}.mp4,train,Z1-Z2:C" for name in ("a", "b", "c", "long")))
    message = refused("train", "tiny", "--data", data, "--out", tmp_path / "run", *SMALL)
    assert "long.mp4 (45 s)" in message and "start and end" in message


def test_a_duration_may_stand_for_the_end():
    assert parse_manifest("path,split,activities,start,Duration (s)\na.mp4,train,,1:00,2.5")[0].span == (60, 62.5)
    assert parse_manifest("path,split,activities,duration,from,to\na.mp4,train,,2.5,Z1,Z4")[0].span is None


@pytest.mark.parametrize("columns", ["start_frame,end_frame", "Start (ms),End (ms)", "from,to", "start,length"])
def test_bounds_in_other_units_or_words_are_not_passed_over(columns):
    with pytest.raises(road_aar.UserError, match="may give a stretch of the video"):
        parse_manifest(f"path,split,activities,{columns}\na.mp4,train,,40,60")


def test_a_row_between_two_frames_is_named(drive, tmp_path):
    with pytest.raises(road_aar.UserError, match=r"No frame of .* begins from 1\.01 to 1\.02 s"):
        open_dataset(table(tmp_path, "drive.mp4,train,,1.01,1.02")).clips("train")
