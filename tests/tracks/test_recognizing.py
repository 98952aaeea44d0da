"""The built-in track model, from a video to the activities and their agents."""

import json

import av
import numpy as np
import pytest

import road_aar
from road_aar.report.crossroads import COLOURS
from road_aar.storage.model_locations import BUILT_IN_MODELS
from tests.support import SMALL, encode, lossless
from tests.tracks.painting import RED, box, crossing_car, paint, walker
from tools.tracks_picture import write_scene

pytestmark = pytest.mark.usefixtures("painted_detector")


@pytest.fixture
def model():
    return road_aar.load("tracks")


def found(result):
    return {each.activity for each in result.sightings()}


def test_it_names_each_activity_and_gives_its_agents_boxes(cli, tmp_path):
    video = lossless(tmp_path / "drive.mp4", paint([crossing_car, walker]), 10)
    (result,) = json.loads(cli("recognize", "tracks", video, "--json", "--attention", tmp_path / "who.gif").out)
    by_name = {each["activity"]: each["agents"] for each in result["activities"]}
    assert set(by_name) == {"Z4-Z2:C", "C1-C4:P"}
    (pedestrian,) = by_name["C1-C4:P"]
    assert len(pedestrian["boxes"]) > 25
    for time, *sides in pedestrian["boxes"]:
        assert sides == pytest.approx(box(*walker(time), 512), abs=1.5)
    with av.open(tmp_path / "who.gif") as container:
        picture = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)][10]
    left, top, _, bottom = box(*walker(1), 768).round().astype(int)
    edge = picture[(top + bottom) // 2, left - 1 : left + 3].astype(int)
    assert np.abs(edge[:, None] - np.array(COLOURS[:2])).max(2).min() < 20


def test_two_cars_on_one_route_are_a_group_of_two_agents(model):
    result = model.score(paint([crossing_car, lambda time: crossing_car(time - 1.5)], seconds=7), fps=10)
    (sighting,) = result.sightings()
    assert (sighting.activity, len(result.agents(sighting))) == ("Z4-Z2:C+", 2)


def test_a_mirrored_video_gives_the_mirrored_scores(model):
    frames = paint([crossing_car, walker])
    plain, mirrored = (model.score(each, fps=10) for each in (frames, frames[:, :, ::-1].copy()))
    assert found(mirrored) == {"Z2-Z4:C", "C4-C1:P"}
    assert mirrored.scores["Z2-Z4:C"] == pytest.approx(plain.scores["Z4-Z2:C"], abs=0.01)


def test_copies_at_other_rates_and_sizes_give_the_same(model):
    first, faster, larger = (
        model.score(paint([crossing_car, walker], 6, rate, width), fps=rate)
        for rate, width in ((10, 384), (30, 384), (10, 1280))
    )
    assert faster.timeline == pytest.approx(first.timeline, abs=1e-6)
    assert found(larger) == found(first) == {"Z4-Z2:C", "C1-C4:P"}


def test_flat_frames_and_parked_cars_are_nothing(model):
    assert model.score(np.full((20, 64, 128, 3), 200, np.uint8)).timeline.max() < 0.01
    assert not found(model.score(paint([lambda _: (RED, 6, 20), lambda _: (RED, -7, 30)]), fps=10))


def test_overlapping_segments_detect_each_frame_once_and_join_an_agents_track(model, painted_detector):
    frames = paint([lambda time: walker(0.6 * time - 0.5)], seconds=13)
    result = model.score(frames, fps=10)
    assert len(result.segments) == 3
    assert len({frame.tobytes() for frame in painted_detector}) == len(painted_detector) <= 13 * 4
    (sighting,) = result.sightings()
    (agent,) = result.agents(sighting)
    assert agent.boxes[-1].time - agent.boxes[0].time > 10
    painted_detector.clear()
    model.score(frames, fps=10)
    assert not painted_detector


def test_boxes_are_in_the_stored_pixels_of_a_video_with_wide_pixels(model, tmp_path):
    video = encode(tmp_path / "a.mp4", paint([walker])[:, :, ::2], "libx264rgb", pixels="rgb24", qp="0", stretch=2)
    result = model.score(video)
    time, *sides = result.agents(result.sightings()[0])[0].boxes[10]
    assert sides == pytest.approx(box(*walker(time), 512) / [2, 1, 2, 1], abs=1.5)


def test_given_tracks_of_another_simulator_need_no_detector(cli, model, painted_detector, tmp_path):
    video, tracks = write_scene(["Z4-Z2:C+", "C1-C4:P"], 0, tmp_path)
    result = model.score(video, tracks=tracks)
    assert found(result) == {"Z4-Z2:C+", "C1-C4:P"}
    assert not painted_detector
    saved = "frame,id,left,top,width,height,conf,class\n\n" + "\n".join(tracks.read_text().splitlines()[::-1])
    tracks.write_text(saved.replace(",", ", "), encoding="utf-8-sig", newline="\r\n")
    (printed,) = json.loads(cli("recognize", "tracks", video, "--tracks", tracks, "--json").out)
    assert printed["scores"] == pytest.approx(result.scores, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no box"),
        ("1 1 5 5 9 9 1 3", "line 1: it must start with eight numbers"),
        ("0,1,5,5,9,9,1,3", "frames count from 1"),
        ("1,-1,5,5,9,9,1,3", "no track's id"),
        ("1,1,5,5,9,9,1,-1,-1,-1", "the class is -1"),
        ("1,1,5,5,0,9,1,3", "must be over 0"),
        ("1,1,5,5,9,9,1,3\n1,1,7,7,9,9,1,3", "two boxes with one id"),
        ("11,1,5,5,9,9,1,3", "reaches frame 11, but the footage has 10"),
        ("1,1,600,5,9,9,1,3", "outside the footage's 256x512 pixels"),
        ("1,1,0.2,0.3,0.1,0.1,1,3", "in pixels"),
    ],
)
def test_a_fault_in_given_tracks_is_named(model, tmp_path, text, message):
    (tmp_path / "gt.txt").write_text(text)
    with pytest.raises(road_aar.UserError, match=message):
        model.score(paint([], seconds=1), tracks=tmp_path / "gt.txt")


def test_it_predicts_and_is_fine_tuned_from_clip_labels(cli, refused, tmp_path):
    """The labels swap the two activities, so only a model that has learned from them ranks them well."""
    rows = ["path,split,activities"]
    for number, split in enumerate(["train"] * 4 + ["val"] * 2):
        agent = (crossing_car, walker)[number % 2]
        lossless(tmp_path / f"{number}.mp4", paint([lambda time: agent(time + number / 20)], rate=3), 3)  # noqa: B023
        rows.append(f"{number}.mp4,{split},{('C1-C4:P', 'Z4-Z2:C')[number % 2]}")
    (data := tmp_path / "clips.csv").write_text("\n".join(rows))
    cli("train", "tracks", "--data", data, "--out", tmp_path / "tuned", "train.epochs=25", "train.lr=2e-3")
    for model, expected in (("tracks", 0.5), (tmp_path / "tuned", 1)):
        cli("predict", model, "--data", data, "--split", "val", "--out", tmp_path / "val.npz")
        assert road_aar.evaluate(tmp_path / "val.npz", data, "val")["mAP"] == expected
        cli("report", tmp_path / "val.npz", "--data", data, "--out", tmp_path / "report.html")
    assert "cannot be exported" in refused("export", "tracks", "--out", tmp_path / "tracks.pt2")


def test_it_is_fused_with_a_pixel_model_and_names_the_agents_there(cli, scenes, tmp_path):
    before = BUILT_IN_MODELS["tracks"].read_bytes()
    (tmp_path / "both.yaml").write_text("backbones: {pixels: {config: tiny}, boxes: {saved: tracks}}")
    cli(
        "run",
        tmp_path / "both.yaml",
        "--data",
        scenes,
        "--out",
        tmp_path / "out",
        *(f"pixels.{each}" for each in SMALL),
    )
    result = road_aar.load(tmp_path / "out").score(paint([walker]), fps=10)
    (sighting,) = result.sightings(["C1-C4:P"], 0.3)
    assert len(result.agents(sighting)) == 1
    assert BUILT_IN_MODELS["tracks"].read_bytes() == before and len(before) < 5e6


def test_a_missing_file_of_tracks_is_named(model, tmp_path):
    with pytest.raises(road_aar.UserError, match=r"absent\.txt"):
        model.score(paint([], seconds=1), tracks=tmp_path / "absent.txt")
