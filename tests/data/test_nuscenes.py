import json
import shutil

import numpy as np
import pytest
from PIL import Image

from road_aar.data.datasets import nuscenes
from road_aar.data.datasets.opening import open_dataset
from road_aar.data.datasets.published_files import ACTION_SLOT
from road_aar.models.card import read_card
from road_aar.scoring.scores import Scores, read_scores
from road_aar.storage.model_locations import resolve_model_file
from tests.data.layouts import name_of, write_nuscenes
from tests.support import SHARED, SMALL, needs_shared, publish

REAL = SHARED / "real/nuscenes"


@pytest.fixture
def root(tmp_path):
    return write_nuscenes(tmp_path / "nuscenes")


@needs_shared
def test_the_real_download_has_the_clips_that_upstream_would_take(cli):
    dataset, files = open_dataset(REAL, skip_missing=True), sorted(REAL.glob("samples/CAM_FRONT/*"))
    assert [len(dataset.ids(split)) for split in ("train", "test")] == [340, 86]
    clips = {clip.id: clip for split in ("train", "test") for clip in dataset.clips(split)}
    assert list(clips) == ["boston/41", "boston/119", "boston/120"]
    lines = (REAL / "nuscenes_boston_labels.txt").read_text().splitlines()
    for number in (41, 119, 120):
        named = [file.name for file in files].index(lines[number].split(",")[0])
        source = clips[f"boston/{number}"].copies[0]
        assert list(map(source.path, source.numbers)) == list(map(str, files[named - 1 : named + 15]))
    assert "The dataset is ready" in cli("check", "--data", REAL, "--skip-missing").out
    found = json.loads(cli("check", "--data", REAL, "--json", status=1).out)
    assert [(len(each["missing"]), each["damaged"]) for each in found.values()] == [(338, []), (85, [])]


@needs_shared
def test_the_label_files_are_fetched_and_upstreams_mean_is_named(cli, tmp_path, monkeypatch):
    (tmp_path / "data/samples/CAM_FRONT").mkdir(parents=True)
    publish(monkeypatch, tmp_path / "server", ACTION_SLOT, REAL.glob("*.txt"))
    dataset = open_dataset(tmp_path / "data")
    ids, classes = dataset.ids("test"), dataset.label_space.classes
    Scores(ids, classes, dataset.labels("test", ids).activities).write(tmp_path / "s.npz")
    found = json.loads(cli("evaluate", tmp_path / "s.npz", "--data", dataset.root, "--split", "test", "--json").out)
    assert (found["mAP"], found["upstream_mAP"]) == (1, pytest.approx(42 / 52))


def test_lines_give_ids_splits_and_labels(root):
    dataset = open_dataset(root)
    assert dataset.ids("test") == ["boston/0", "singapore/0"]
    labels = dataset.labels("train", ["boston/0", "boston/1", "boston/2"])
    names = [np.array(labels.space.outputs)[row].tolist() for row in labels.activities]
    assert (names, labels.ego.tolist()) == ([["Z4-Z2:C+", "C4-C1:P"], ["Z1-Z3:K"], ["Z1-Z2:C"]], [2, 0, 3])


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        (9, f"lacks {name_of(9)}"),
        (8.5, f"lacks the frame before {name_of(9)}"),
        (16, f"lacks the frame after {name_of(15.5)}"),
    ],
)
def test_a_missing_frame_is_named_and_never_replaced(cli, root, lost, message):
    (root / "samples/CAM_FRONT" / name_of(lost)).unlink()
    assert f"boston/2 {message}" in cli("check", "--data", root, status=1).out


def test_only_a_complete_download_runs_on_into_the_next_scene(root, monkeypatch):
    assert open_dataset(root).clip("boston/4").why_missing == f"lacks the frame after {name_of(19.5)}"
    monkeypatch.setattr(nuscenes, "_COMPLETE_DOWNLOADS", (80,))
    assert list(open_dataset(root).clip("boston/4").names.values())[4:6] == [name_of(19.5), name_of(80)]


def test_frames_are_stretched_and_masks_come_from_cityscapes_colours(root):
    colours = np.full((32, 96, 3), (70, 130, 180), np.uint8)  # sky
    colours[16:], colours[:8, :8], colours[:8, -8:] = (128, 64, 128), (0, 0, 142), (220, 20, 60)  # road, car, person
    (root / "samples/segmentation_32x96").mkdir()
    Image.fromarray(colours).save(root / "samples/segmentation_32x96" / name_of(0.5).replace("jpg", "png"))
    clip = open_dataset(root).clip("boston/0")
    expected = Image.open(root / "samples/CAM_FRONT" / name_of(0)).resize((96, 64), Image.Resampling.BILINEAR)
    assert np.array_equal(clip.source((64, 96)).read([0], (64, 96))[0], expected)
    assert clip.masks.numbers == [1]
    assert np.array_equal(clip.read_mask(1, (64, 96), True), 255 * (colours[..., 0] == 70))


def test_a_taco_model_is_fine_tuned_scored_on_test_and_stretches_any_footage(cli, trained, root, tmp_path):
    (tmp_path / "recipe.yaml").write_text(f"windows: middle\nbackbones: {{tuned: {{config: {trained}}}}}")
    out = tmp_path / "out"
    text = cli(
        "run", tmp_path / "recipe.yaml", "--data", root, "--out", out, "--skip-missing", "--precision", "fp32"
    ).out
    assert "2 test clips" in text and "Action-slot's code would give" in text
    assert json.loads((out / "metrics.json").read_text())["thresholds"] == {}
    assert read_card(resolve_model_file(out / "runs/tuned-standard-8")).thresholds == {}
    assert not (out / "submission.zip").exists()
    (tmp_path / "frames").mkdir()
    for number in range(16):
        shutil.copy(root / "samples/CAM_FRONT" / name_of(number / 2), tmp_path / f"frames/{number}.jpg")
    (found,) = json.loads(cli("recognize", out, tmp_path / "frames", "--json", "--precision", "fp32").out)
    assert list(found["scores"].values()) == pytest.approx(read_scores(out / "scores/test.npz").values[0], abs=1e-5)


def test_mistakes_are_named(refused, root, tmp_path):
    assert "the folder that holds samples/CAM_FRONT" in refused("check", "--data", root / "samples")
    assert "--fold is for OATS" in refused("check", "--data", root, "--fold", "s1")
    assert "always stretched" in refused(
        "train", "tiny", "--data", root, "--out", tmp_path / "a", *SMALL, "input.stretch=false"
    )
    path = root / "nuscenes_boston_labels.txt"
    path.write_text(path.read_text().replace("\n", "\n\n", 1))
    assert "line 2" in refused("check", "--data", root)
    path.unlink()
    assert f"into {root}" in refused("check", "--data", root)
