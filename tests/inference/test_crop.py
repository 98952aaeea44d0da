"""Footage with a border and a crop gives what footage without the border gives."""

import json

import numpy as np
import pytest
from PIL import Image

import road_aar
from road_aar.config.crop import Crop
from road_aar.data.readers.frames import read_frame, read_mask
from tests.support import SMALL, lossless, moving, weights_digest
from tests.tracks.painting import paint, walker

CROP = "top=10%,bottom=10%,left=50%"


def bordered(frames):
    height, width = frames.shape[1:3]
    return np.pad(frames, [(0, 0), (height // 8, height // 8), (width, 0), (0, 0)], constant_values=200)


def test_a_model_remembers_the_crop_that_it_trained_with(cli, trained, tmp_path):
    for name, frames in {"plain": moving(20), "bordered": bordered(moving(20))}.items():
        lossless(tmp_path / f"{name}.mp4", frames, 10)
        rows = f"{name}.mp4,train,0,1,Z1-Z2:C\n{name}.mp4,train,1,2,"
        (tmp_path / f"{name}.csv").write_text(f"path,split,start,end,activities\n{rows}")
        crop = ["--crop", CROP] if name == "bordered" else []
        cli("train", trained, "--data", tmp_path / f"{name}.csv", "--out", tmp_path / name, *crop, *SMALL)
    assert weights_digest(tmp_path / "plain") == weights_digest(tmp_path / "bordered")
    expected = road_aar.load(tmp_path / "plain").score(moving(20), fps=10).timeline
    assert np.array_equal(road_aar.load(tmp_path / "bordered").score(bordered(moving(20)), fps=10).timeline, expected)
    assert np.array_equal(
        road_aar.load(tmp_path / "bordered", crop="none").score(moving(20), fps=10).timeline, expected
    )


def test_agents_stay_in_the_pixels_of_the_whole_frame(cli, painted_detector, tmp_path):
    frames, boxes = paint([walker], rate=3), []
    for footage, words in ((frames, []), (bordered(frames), ["--crop", CROP, "--attention", tmp_path / "a.mp4"])):
        video = lossless(tmp_path / "v.mp4", footage, 3)
        (result,) = json.loads(cli("recognize", "tracks", video, "--json", *words).out)
        boxes.append(np.array(result["activities"][0]["agents"][0]["boxes"]))
    assert boxes[1] == pytest.approx(boxes[0] + [0, 512, 32, 512, 32], abs=0.11)


@pytest.mark.parametrize("read", [read_frame, read_mask])
def test_images_and_masks_are_cropped_alike(tmp_path, read):
    Image.fromarray(moving(1)[0]).save(plain := tmp_path / "plain.png")
    Image.fromarray(bordered(moving(1))[0]).save(other := tmp_path / "bordered.png")
    assert np.array_equal(read(str(other), (32, 96), False, Crop.parse(CROP)), read(str(plain), (32, 96)))


@pytest.mark.parametrize("text", ["bottom=0.2", "under=5%", "top=5%,top=6%", "top=50%,bottom=45%", ""])
def test_a_crop_that_is_unclear_or_leaves_too_little_is_refused(text):
    with pytest.raises(road_aar.UserError, match="The crop cannot be"):
        Crop.parse(text)
