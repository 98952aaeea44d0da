import json
import shutil

import numpy as np
import pytest
from PIL import Image

from road_aar.data.clips import Clip
from road_aar.data.discovery import find_clips
from road_aar.data.readers.frames import read_frame, read_mask
from road_aar.scoring.scores import read_scores
from tests.support import folder_of, frames_of, ids_of


@pytest.fixture
def predict(cli, trained, tmp_path):
    def run(root):
        outcome = cli("predict", trained, "--data", root, "--split", "val", "--out", tmp_path / "s.npz")
        return read_scores(tmp_path / "s.npz").values, outcome.err

    return run


def test_names_and_stray_files_do_not_change_the_scores(predict, scenes, data):
    for number, frame in enumerate(frames_of(data, "val", 0), start=1):
        frame.rename(frame.with_name(f"{number}.JPG"))
    for number, frame in enumerate(frames_of(data, "val", 1)):
        Image.open(frame).save(frame.with_name(f"{3 * number}.png"))
        frame.unlink()
    for stray in (".DS_Store", "._5.jpg", "Thumbs.db", "5 (1).jpg", "5 - Copy.jpg"):
        frames_of(data, "val", 2)[0].with_name(stray).write_bytes(b"junk")
    assert np.array_equal(predict(data)[0], predict(scenes)[0])


def test_mixed_copies_and_a_grey_frame_come_to_one_size(predict, scenes, data):
    for frame in frames_of(data, "val", 0):
        Image.open(frame).resize((192, 64)).save(frame, quality=95)
    (folder_of(data, "val") / "rgb/downsampled").rename(folder_of(data, "val") / "rgb/front")
    grey = frames_of(data, "val", 1)[0]
    Image.open(grey).convert("L").save(grey)
    scores, messages = predict(data)
    assert np.abs(scores - predict(scenes)[0]).max() < 0.05
    assert "trained on frames stored at 32x96; these are at 64x192" in messages


def test_frames_come_from_the_smallest_whole_copy_that_is_large_enough(tmp_path):
    for copy, width in (("front", 192), ("downsampled", 96)):
        (tmp_path / "rgb" / copy).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (width, width // 3)).save(tmp_path / "rgb" / copy / f"{number}.jpg")
    assert [Clip("", tmp_path).source((w // 3, w)).size[1] for w in (48, 96, 99, 384)] == [96, 96, 192, 192]
    (tmp_path / "rgb/downsampled/2.jpg").unlink()
    assert Clip("", tmp_path).source((32, 96)).size[1] == 192


def test_other_shapes_are_fitted_without_distortion_and_masks_follow(tmp_path):
    picture = np.zeros((108, 192), np.uint8)
    picture[44:64, 20:40] = 255
    Image.fromarray(picture).save(tmp_path / "square.png")
    for fitted in (
        read_frame(str(tmp_path / "square.png"), (32, 96))[..., 0],
        read_mask(str(tmp_path / "square.png"), (32, 96)),
    ):
        rows, columns = np.nonzero(fitted > 127)
        assert (rows.min(), rows.max(), columns.min(), columns.max()) == (11, 20, 10, 19)


def test_sixteen_bit_grey_is_scaled(tmp_path):
    Image.fromarray(np.full((16, 48), 100 * 257, np.uint16)).save(tmp_path / "1.png")
    assert (read_frame(str(tmp_path / "1.png"), (16, 48)) == 100).all()


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_damaged_frame_is_named_by_every_command(refused, trained, data, tmp_path, kept):
    frame = frames_of(data, "val", 2)[4]
    frame.write_bytes(frame.read_bytes()[: int(kept * frame.stat().st_size)])
    assert str(frame) in refused("check", "--data", data)
    assert str(frame) in refused("run", "demo", "--data", data, "--out", tmp_path / "out")
    assert str(frame) in refused("predict", trained, "--data", data, "--split", "val", "--out", tmp_path / "s.npz")
    assert not (tmp_path / "s.npz").exists()
    assert not (tmp_path / "out" / "runs").exists()


def test_two_images_of_one_number_are_ambiguous(refused, data):
    frame = frames_of(data, "train")[0]
    shutil.copy(frame, frame.with_suffix(".png"))
    assert "two images of one number" in refused("check", "--data", data)


def test_check_counts_what_is_there(cli, data):
    shutil.rmtree(folder_of(data, "test", 1))
    shutil.rmtree(folder_of(data, "train", 0) / "mask")
    frames_of(data, "train", 1)[5].unlink()
    with frames_of(data, "train", 2)[0].open("ab") as padded:
        padded.write(bytes(20))
    outcome = cli("check", "--data", data, "--json", status=1)
    found = json.loads(outcome.out)
    assert found["test"]["missing"] == [ids_of(data, "test")[1]]
    assert "--skip-missing" in outcome.err
    train = found["train"]
    assert (train["frames"], train["without_masks"], train["damaged"]) == ({"min": 17, "median": 18, "max": 18}, 1, [])
    labels = json.loads((data / "taco_train_label.json").read_text())
    assert list(train["positives"].values()) == np.sum([label["agents"] for label in labels.values()], 0).tolist()
    assert "ready" in cli("check", "--data", data, "--skip-missing", "--decode").out


def test_frames_in_another_format_are_named_among_other_inputs(tmp_path):
    for folder, suffix in (("good", "png"), ("other", "bmp")):
        (tmp_path / folder).mkdir()
        for number in range(8):
            Image.new("RGB", (16, 16)).save(tmp_path / folder / f"{number}.{suffix}")
    faults = []
    assert [clip.path.name for clip in find_clips(tmp_path, on_error=faults.append)] == ["good"]
    assert "other holds .bmp images, but frames must be JPEG or PNG" in str(faults[0])
