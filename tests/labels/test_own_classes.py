import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import road_aar
from road_aar.config.loading import load_config
from road_aar.data.datasets.opening import open_dataset
from road_aar.labels.atomic_activities import CLASSES
from road_aar.labels.space import LabelSpace, in_standard_order
from road_aar.models.saved import load_model
from road_aar.scoring.scores import read_scores
from road_aar.storage.model_locations import resolve_model_file
from road_aar.training.video.batches import Batches
from road_aar.training.video.labelled_clips import LabelledClips
from tests.support import SMALL

SWAPPED = "classes: [leftward, rightward]\nmirror: {leftward: rightward}\n"


def write_clips(folder, train, val):
    """A square crosses a noisy frame. `train` and `val` list each clip's direction: leftward, rightward or none."""
    rng, rows = np.random.default_rng(0), ["path,split,activities"]
    for number, (split, name) in enumerate([*(("train", each) for each in train), *(("val", each) for each in val)]):
        (folder / str(number)).mkdir(parents=True)
        step = {"leftward": -1, "rightward": 1, "": 0}[name] * rng.integers(3, 7)
        top, middle, colour = rng.integers(22), rng.integers(28, 58), rng.integers(150, 256, 3)
        for time, frame in enumerate(rng.integers(0, 90, (8, 32, 96, 3), np.uint8)):
            left = middle + step * (time - 4)
            frame[top : top + 10, left : left + 10] = colour
            Image.fromarray(frame).save(folder / f"{number}/{time}.png")
        rows.append(f"{number},{split},{name}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


@pytest.fixture
def clips(tmp_path):
    return write_clips(tmp_path / "mine", ["leftward", "rightward", ""] * 2, ["leftward", "rightward", ""])


def with_labels(csv, text):
    csv.with_name("labels.yaml").write_text(text)
    return csv


def test_the_flip_teaches_a_class_that_no_training_clip_has(tmp_path):
    csv = write_clips(tmp_path / "mine", ["leftward", "leftward", ""] * 20, ["leftward", "rightward", ""] * 15)
    settings = ["input.size=[32,96]", "augment.epochs=null", "train.batch_size=8", "train.epochs=15"]
    model = road_aar.train("tiny", with_labels(csv, SWAPPED), tmp_path / "run", [*settings, "train.keep_every=15"])
    result = road_aar.evaluate(road_aar.predict(model, csv, "val"), csv, "val")
    assert result["AP"].keys() == {"leftward", "rightward"} and result["mAP"] > 0.95
    found = road_aar.load(model).score(tmp_path / "mine/61").sightings()
    assert [(each.activity, each.description) for each in found] == [("rightward", "rightward")]


def test_what_the_label_space_lacks_is_switched_off_with_a_line_each(cli, clips, tmp_path):
    with_labels(clips, "classes: [leftward, rightward]")
    out, err = cli("run", "demo", "--data", clips, "--out", tmp_path / "out", *SMALL, "tiny.lengths=[8]")
    for line in ("The flip is off", "Factorised slots are off", "The ego term is off", "no specialist branches"):
        assert err.count(line) == 1
    assert "no mAP by agent" in out and "mAP@" not in out
    dataset = open_dataset(clips)
    config = load_config("tiny", [*SMALL, "augment.flip=1", "augment.cutout=0"], dataset.settings)
    batches = Batches(LabelledClips.of(dataset, ["train"]), config)
    (batch,) = batches.stream(range(1), torch.device("cpu"))
    assert np.array_equal(
        batch.frames[0], batches.clips[batches.rank_indices(0)[0]].source((32, 96)).read(range(8), (32, 96))
    )


def test_own_branches_go_through_every_command(cli, clips, tmp_path):
    out, small = tmp_path / "out", [*SMALL, "tiny.lengths=[8]"]
    with_labels(clips, SWAPPED + "branches: {left: [leftward]}")
    cli("run", "demo", "--data", clips, "--out", out, *small)
    assert sorted(path.name for path in out.glob("runs/*")) == ["tiny-left-8", "tiny-standard-8"]
    assert "AP by class" in (out / "report.html").read_text()
    look = ["--find", "LEFT*", "--threshold", 0, "--attention", tmp_path / "look.gif"]
    (found,) = json.loads(cli("recognize", out, clips.parent / "6", "--json", *look).out)
    assert [each["activity"] for each in found["activities"]] == ["leftward"]
    assert list(found["scores"].values()) == pytest.approx(read_scores(out / "scores/val.npz").values[0], abs=0.01)
    assert "rightward" in cli("evaluate", out / "scores/val.npz", "--data", clips, "--split", "val").out
    cli("preview", "tiny", "--data", clips, "--out", tmp_path / "p.png", *SMALL)
    cli("distill", "demo", "--runs", out / "runs", "--data", clips, "--out", tmp_path / "student", *small)
    cli("export", tmp_path / "student", "--out", tmp_path / "m.pt2")
    assert road_aar.load(tmp_path / "student").classes == ["leftward", "rightward"]


@pytest.mark.parametrize("factorised", ["true", "false"])
def test_fine_tuning_keeps_what_was_learned_for_the_classes_that_both_have(cli, clips, tmp_path, factorised):
    head = [f"head.factorised_slots={factorised}", f"head.factorised_places={factorised}"]
    with_labels(clips, "classes: [leftward, rightward, Z1-Z4:C]")
    cli("train", "tiny", "--data", clips, "--out", tmp_path / "old", *SMALL, *head)
    with_labels(clips, "classes: [rightward, stopped, leftward, C1-C2:P]")
    cli("train", tmp_path / "old", "--data", clips, "--out", tmp_path / "new", "train.lr=0")
    with_labels(clips, "classes: [rightward, leftward]")
    cli("train", tmp_path / "new", "--data", clips, "--out", tmp_path / "last", "train.lr=0")

    def learned(run, name):
        model = load_model(resolve_model_file(tmp_path / run))
        (column,), (slots, weights) = model.config.labels.columns([name]), model.head.slots()
        return slots[column], slots[-1], weights[column], model.head.bias[column], model.head.key.weight

    for run, name in (("new", "leftward"), ("new", "Z1-Z4:C"), ("new", "C1-C2:P"), ("last", "leftward")):
        torch.testing.assert_close(learned(run, name), learned("old", name))


@given(st.lists(st.sampled_from([*CLASSES, "a", "b", "c"]), min_size=1))
def test_flipping_twice_gives_each_class_back(names):
    mirror = {"a": "b", "b": "a"} if {"a", "b"} <= set(names) else {}
    space = LabelSpace(in_standard_order(names), mirror)
    assert [space.mirror_columns[column] for column in space.mirror_columns] == list(range(len(space.outputs)))
    assert set(names) <= set(space.outputs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("classes: [leftward]", "there is no activity rightward. Did you mean leftward?"),
        ("class: [leftward]", "unknown key class. Did you mean classes?"),
        ("classes: []", "lists 0 classes"),
        ("classes: [leftward, Leftward]", "twice"),
        ("classes: [lane change]", "as in lane_change"),
        ("classes: [on, off]", "Put quotes around it"),
        ("classes: [Z1-Z5:C]", "no activity Z1-Z5:C"),
        ("classes: [a, b, c]\nmirror: {a: b, b: c}", "mirror image of b is a"),
        ("classes: [a, Z1-Z4:C]\nmirror: {a: Z1-Z4:C}", "mirror image of Z1-Z4:C is Z1-Z2:C"),
        ("classes: [a]\nbranches: {standard: [a]}", "cannot name a branch"),
        ("classes: [a]\nbranches: {b: [Z1-Z4:C]}", "Z1-Z4:C is not among the classes"),
    ],
)
def test_a_wrong_labels_file_is_explained(refused, clips, text, message):
    assert message in refused("check", "--data", with_labels(clips, text))


def test_own_classes_without_a_labels_file_point_to_it(refused, clips):
    assert "go in a labels.yaml" in refused("check", "--data", clips)
