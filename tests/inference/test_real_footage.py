"""`recognize` on footage as cameras and other tools write it."""

import json
import shutil

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

import road_aar
from road_aar.data.discovery import find_clips
from road_aar.data.readers.base import frame_positions_at
from road_aar.data.readers.frame_names import numbered_frames
from road_aar.data.readers.images import Images
from road_aar.errors import UserError
from road_aar.pipeline.recognizer import Recogniser
from tests.support import SHARED, encode, moving, needs_shared

FOOTAGE = SHARED / "footage"


@pytest.fixture
def recognize(cli, trained):
    def run(*words, status=0):
        out, err = cli("recognize", trained, *words, "--json", "--precision", "fp32", "--fps", 5, status=status)
        return json.loads(out), err

    return run


@needs_shared
@pytest.mark.parametrize("name", sorted(path.name for path in FOOTAGE.glob("*_*") if path.suffix != ".csv"))
def test_each_awkward_file_shows_and_scores_as_its_reference(recognize, name):
    paths, size = (FOOTAGE / f"{name.partition('_')[0]}.mp4", FOOTAGE / name), (64, 192)
    is_damaged = name in ("three_lost_packet.ts", "three_power_cut.mp4")
    (reference, result), messages = recognize(*paths, status=int(is_damaged))
    expected = {(each["start"], each["end"]): each["scores"] for each in reference["timeline"]}
    shared = [each for each in result["timeline"] if (each["start"], each["end"]) in expected]
    assert len(shared) == (4 if is_damaged else len(expected))
    for each in shared:
        assert each["scores"] == pytest.approx(expected[each["start"], each["end"]], abs=0.02)
    assert ("s is lost" in messages) == bool(result["lost"]) == is_damaged
    clean, awkward = (find_clips(path, 5)[0].stored_copies[0] for path in paths)
    times = clean.times[:-1][clean.times[:-1] < (9.5 if is_damaged else np.inf)]
    frames = [source.read(frame_positions_at(source, times), size).astype(int) for source in (clean, awkward)]
    assert np.abs(frames[0] - frames[1]).mean((1, 2, 3)).max() < 3  # of 255: a second compression


def test_a_damaged_recording_is_scored_around_its_lost_stretch(recognize, refused, trained, tmp_path):
    whole = encode(tmp_path / "whole.mp4", moving(200), g="10", sc_threshold="0")
    with av.open(str(whole)) as container:
        place = [packet.pos for packet in container.demux() if packet.is_keyframe][9] + 300
    content = whole.read_bytes()
    (tmp_path / "torn.mp4").write_bytes(content[:place] + bytes(200) + content[place + 200 :])
    (clean, torn), messages = recognize(whole, tmp_path / "torn.mp4", "--threshold", 0, status=1)
    assert "torn.mp4 is cut short or damaged: 9.0 to 10.0 s is lost" in messages
    assert [(each["start"], each["end"]) for each in torn["activities"] if each["activity"] == "Z1-Z2:C"] == [
        (0, pytest.approx(9, abs=0.11)),
        (10, pytest.approx(20, abs=0.11)),
    ]
    sound = [each for each in clean["timeline"] if each["end"] <= 9 or each["start"] >= 10]
    found = {each["start"]: each["scores"] for each in torn["timeline"]}
    assert len(sound) == 9 and all(found[each["start"]] == pytest.approx(each["scores"], abs=1e-5) for each in sound)
    (tmp_path / "a.csv").write_text("path,split,activities\ntorn.mp4,val,Z1-Z2:C")
    assert "is lost" in refused(
        "predict", trained, "--data", tmp_path / "a.csv", "--split", "val", "--out", tmp_path / "s.npz"
    )


@pytest.mark.parametrize(
    "names",
    [
        ["frame 0001.jpg", "frame 0002.jpg", "frame 0010.jpg"],
        ["frame (1).jpg", "frame (2).jpg", "frame (10).jpg"],
        ["9_cam0.jpg", "10_cam0.jpg", "11_cam0.jpg"],
        ["1305031102.975715.png", "1305031103.175852.png", "1305031103.375989.png"],
        ["0.jpg", "0.25.jpg", "0.5.jpg", "1.jpg"],
        ["take.1.9.jpg", "take.1.10.jpg", "take.2.1.jpg"],
        ["2026-01-31_23-59-59.jpg", "2026-02-01_00-00-00.jpg", "2026-02-01_00-00-01.jpg"],
        ["sec1_f28.jpg", "sec1_f29.jpg", "sec2_f0.jpg"],
        ["8_f3a1.jpg", "9_0bcd.jpg", "10_77e2.jpg"],
    ],
    ids=lambda names: names[0],
)
def test_frames_follow_the_natural_order_of_their_whole_names(names):
    strays = ["notes.txt", "._1.jpg", "cover.jpg", names[1].replace(".jpg", " - Copy.jpg").replace(".png", " (1).png")]
    assert list(numbered_frames([*strays, *reversed(names)], "here").values()) == names


@pytest.mark.parametrize("pattern", ["{n}_cam{c}.jpg", "cam{c}_{n}.jpg", "{side}_{n}.png"])
def test_two_sequences_in_one_folder_are_refused(pattern):
    names = [pattern.format(n=n, c=c, side=side) for n in range(5) for c, side in enumerate(("left", "right"))]
    with pytest.raises(UserError, match="Keep one sequence in a folder"):
        numbered_frames(names, "here")


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, lambda a: np.rot90(a, 2)), (6, np.rot90), (8, lambda a: np.rot90(a, -1))],
)
def test_images_are_shown_as_their_exif_says(tmp_path, orientation, stored):
    (upright,), exif = moving(1), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored(upright)).save(tmp_path / "1.jpg", exif=exif, quality=100, subsampling=0)
    images = Images.scan(tmp_path)
    assert images.size == (64, 96)
    assert np.abs(images.read([0], (32, 48))[0].astype(int) - upright[::2, ::2]).mean() < 2


def test_no_video_on_a_card_is_passed_over_and_one_bad_folder_costs_no_other(recognize, tmp_path):
    video = encode(tmp_path / "card/DCIM/a.mp4", moving(12))
    others = [encode(tmp_path / "card/raw/b.h264", moving(12)), shutil.copy(video, tmp_path / "card/raw/REC0001.DAT")]
    for name in ("IMG_0001.jpg", "IMG_0002.jpg", "twice/1.jpg", "twice/1.png"):
        (tmp_path / "card" / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (96, 32)).save(tmp_path / "card" / name)
    (tmp_path / "card/gps.bin").write_bytes(np.random.default_rng(0).bytes(5000))
    results, messages = recognize(tmp_path / "card", tmp_path / "absent", status=1)
    assert {each["input"] for each in results} == set(map(str, [video, *others]))
    assert "two images of one number" in messages and "no video or folder" in messages


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("shape", [(90, 160), (20, 160)], ids=["cut", "padded"])
def test_flat_frames_show_no_activity(trained, level, shape):
    noise = np.random.default_rng(0).integers(-3, 4, (50, *shape, 3))
    result = road_aar.load(trained).score((level + noise).clip(0, 255).astype(np.uint8), fps=5)
    assert (result.sightings(), result.timeline.max()) == ([], 0)


def test_one_small_agent_on_a_plain_background_is_still_scored(trained):
    frames = np.zeros((18, 32, 96, 3), np.uint8)
    frames[:, 5:7, 9:11] = 200
    assert road_aar.load(trained).score(frames).timeline.min() > 0


def test_the_stream_that_was_taken_is_named(recognize, tmp_path):
    with av.open(str(tmp_path / "two.mkv"), "w") as container:
        streams = [container.add_stream("libx264", 10, width=96, height=64) for _ in range(2)]
        for stream in streams:
            for frame in moving(8):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())
    assert "has 2 video streams. This reads stream 0" in recognize(tmp_path / "two.mkv")[1]


def test_results_come_one_by_one_and_an_interruption_claims_nothing(recognize, tmp_path, monkeypatch, capsys):
    paths, printed, score = [encode(tmp_path / f"{n}.mp4", moving(8)) for n in range(3)], [], Recogniser.score_clip

    def interrupted_at_the_third(self, clip, given):
        if clip.path == paths[2]:
            printed.append(capsys.readouterr().out)
            print(printed[0], end="")
            raise KeyboardInterrupt
        return score(self, clip, given)

    monkeypatch.setattr(Recogniser, "score_clip", interrupted_at_the_third)
    results, messages = recognize(*paths, status=130)
    assert len(results) == printed[0].count('"input"') == 2
    assert messages.endswith("Interrupted.\n")
