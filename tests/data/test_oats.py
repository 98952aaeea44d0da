import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score

import road_aar
from road_aar.data.datasets.opening import open_dataset
from road_aar.scoring.scores import read_scores
from tests.data.layouts import FOLDS, NUMBERS, write_oats
from tests.support import SMALL_X3D, weights_of

NAMES = {1: "Z1-Z3:C+", 3: "C2-C1:P", 35: "Z1-Z3:K"}


@pytest.fixture
def root(tmp_path):
    return write_oats(tmp_path / "oats")


def test_a_fold_is_the_test_split_and_numbers_are_classes(root):
    dataset = open_dataset(root, fold="s2")
    assert dataset.ids("test") == ["scenario_30", "scenario_4"]
    assert dataset.ids("train") == ["scenario_17", "scenario_2", "scenario_5", "scenario_61"]
    labels = dataset.labels("train", dataset.ids("train"))
    assert labels.of(list(NAMES.values())).astype(int).tolist() == [[1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 1, 0]]
    assert (labels.activities.sum(), len(dataset.label_space.classes)) == (6, 35)
    assert not dataset.clip("scenario_17").read_mask(1, (32, 32), True).any()


def test_the_published_recipe_reports_each_fold_and_the_mean(cli, root, kinetics_file, tmp_path):
    out, small = tmp_path / "out", [*SMALL_X3D, "input.size=[32,32]", "x3d.lengths=[4]"]
    text = cli("run", "oats", "--data", root, "--out", out, f"model.weights={kinetics_file}", *small).out
    expected = {}
    for fold, ids in FOLDS.items():
        present = sorted({number for each in ids for number in NUMBERS[each]})
        values = read_scores(out / fold / "scores/test.npz").table(
            [f"scenario_{n}" for n in ids], [NAMES[n] for n in present]
        )
        truth = np.array([[number in NUMBERS[each] for number in present] for each in ids])
        expected[fold] = np.mean([average_precision_score(*columns) for columns in zip(truth.T, values.T, strict=True)])
    files = [out / fold / "scores/test.npz" for fold in ("s3", "s1", "s2")]
    again = json.loads(cli("evaluate", *files, "--data", root, "--split", "test", "--json").out)
    for result in (json.loads((out / "metrics.json").read_text()), again):
        assert {fold: each["mAP"] for fold, each in result["folds"].items()} == pytest.approx(expected)
        assert result["mAP"] == pytest.approx(np.mean(list(expected.values())))
    assert f"{again['mAP']:.3f}" in text.split("\nmean")[1]


def test_a_taco_model_keeps_its_slots_and_loses_its_ego_layers(trained, root, tmp_path):
    model = road_aar.train(trained, root, tmp_path / "run", ["train.lr=0"], fold="s1")
    old, new = weights_of(trained), weights_of(model)
    assert old["head.slots.slot_parts"].equal(new["head.slots.slot_parts"])
    assert {name.split(".")[1] for name in old.keys() - new.keys()} == {"ego_norm", "ego_in", "ego_out"}
    held_out = [road_aar.predict(model, root, "test", fold=fold).about["held_out"] for fold in ("s1", "s2")]
    assert held_out == [True, False]


def test_the_smallest_copy_with_enough_rows_and_columns_is_read(root):
    for folder, size in (("downsampled_224", (22, 22)), ("downsampled_256x768", (76, 25))):
        (root / folder / "scenario_2").mkdir(parents=True)
        for frame in (root / "images/scenario_2").iterdir():
            Image.open(frame).resize(size).save(root / folder / "scenario_2" / frame.name)
    clip = open_dataset(root, fold="s1").clip("scenario_2")
    assert [clip.source(size).size for size in ((22, 22), (25, 76), (40, 40))] == [(22, 22), (25, 76), (60, 96)]


def test_what_is_missing_or_wrong_is_named(cli, refused, root, tmp_path):
    assert "with --fold s1, s2, s3" in refused("train", "tiny", "--data", root, "--out", tmp_path / "run")
    assert "run oats" in cli("check", "--data", root).out
    (root / "images/scenario_5/007.jpg").unlink()
    assert "scenario_5 lacks frame 7" in refused("check", "--data", root)
    np.save(root / "annotations/scenario_2.npy", np.array([0, 3]))
    assert "scenario_2.npy must list class numbers from 1 to 35" in refused("check", "--data", root)
    shutil.copy(root / "splits/s1.txt", root / "splits/s2.txt")
    assert "more than once: scenario_17" in refused("check", "--data", root)
