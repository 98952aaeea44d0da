import contextlib
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from road_aar.config.loading import load_config
from road_aar.data.datasets.csv_rows import parse_manifest
from road_aar.data.datasets.opening import open_dataset
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES, COLUMN
from road_aar.models.card import read_card
from road_aar.scoring.scores import read_scores
from road_aar.storage.model_locations import resolve_model_file
from road_aar.training.video.batches import Batches
from road_aar.training.video.labelled_clips import LabelledClips
from tests.support import SMALL, folder_of

CLEAN = "path,split,activities\nv/é.mp4,train,Z1-Z4:C+ C1-C2:P\nv/b.mp4,train,\nv/c.mp4,val,C1-C2:P\n"
FORMS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace("+ ", "+, "),
    "tabs": CLEAN.replace(",", "\t"),
    "letter case": CLEAN.replace("train", "Train").replace("Z1-Z4:C", "z1-z4:c").replace("path,split", "Path,SPLIT"),
    "spaces": CLEAN.replace(",", " , ").replace("Z1-Z4:C+ C1-C2:P", '"Z1 - Z4 : C+, C1-C2:P" '),
    "title and empty rows": "My clips, June; by path\n,,\n\n" + CLEAN.replace("\n", ",,\n,,\n"),
    "commas between activities": CLEAN.replace("+ ", "+,"),
    "a row for each activity": CLEAN.replace("+ ", "+\n./v/é.mp4,train,"),
    "backslashes and macOS accents": CLEAN.replace("/", "\\").replace("é", "e\u0301"),
    "other columns": (
        ",video,note,label,split\n0,v/é.mp4,x,Z1-Z4:C+|C1-C2:P,train\n1,v/b.mp4,,,train\n2,v/c.mp4,,C1-C2:P,val"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_reads_the_same_however_it_is_saved(form, tmp_path):
    (tmp_path / "clips.csv").write_bytes(FORMS[form].encode())
    dataset = open_dataset(tmp_path / "clips.csv")
    assert (dataset.ids("train"), dataset.ids("val")) == (["v/é.mp4", "v/b.mp4"], ["v/c.mp4"])
    assert dataset.label_space.classes == ["Z1-Z4:C+", "C1-C2:P"]
    assert dataset.labels("train", dataset.ids("train")).of(dataset.label_space.classes).tolist() == [
        [True, True],
        [False, False],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), 'Save it as "CSV UTF-8"'),
        (CLEAN.encode("utf-16"), 'Save it as "CSV UTF-8"'),
        (CLEAN.replace("é", "a").encode("utf-16-le"), 'Save it as "CSV UTF-8"'),
        (
            "Title\n" + CLEAN.replace("Z1-Z4:C+", "Z1Z4:C+"),
            "row 3: there is no activity Z1Z4:C+. Did you mean Z1-Z4:C+?",
        ),
        (CLEAN.replace("val", "vall"), "row 4: the split is 'vall'"),
        (CLEAN.replace("v/c", "v/../v/b"), "rows 3 and 4 are one clip, but differ in split"),
        (CLEAN.replace("v/b", '"v/b'), "row 3: a quote is not closed"),
        (CLEAN.replace("split", "part"), "no header has the columns"),
        (CLEAN.replace("ies", "ies,note").replace("+ ", "+,"), "C1-C2:P is outside the activities column"),
        ("path,split,activities\n", "no clip is listed"),
    ],
)
def test_a_wrong_csv_is_explained(refused, content, message, tmp_path):
    (tmp_path / "clips.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert message in refused("check", "--data", tmp_path / "clips.csv")


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*',;\t"\n\r ', "train", "a.mp4", "C1-C2:P", "1", "nan"]) | st.text(max_size=3)))
def test_any_text_gives_rows_or_an_error(pieces):
    with contextlib.suppress(UserError):
        rows = parse_manifest("path,split,activities,ego,fps\na,val\n" + "".join(pieces))
        assert all(row.path and row.activities <= set(CLASSES) for row in rows)


def own_csv(scenes, path, *activities):
    rows = [
        f"{folder_of(scenes, split, n) / 'rgb/downsampled'},{split},{activities[n % len(activities)]}"
        for split in ("train", "val")
        for n in range(6)
    ]
    path.write_text("\n".join(["path,split,activities", *rows]))
    return path


def test_a_flip_does_not_invent_a_label_for_a_class_whose_mirror_is_not_labelled(scenes, tmp_path):
    training = LabelledClips.of(open_dataset(own_csv(scenes, tmp_path / "a.csv", "Z1-Z4:C")), ["train"])
    (batch,) = Batches(training, load_config("tiny", ["augment.flip=1"])).stream(range(1), torch.device("cpu"))
    assert batch.targets.labelled.nonzero()[:, 1].unique().tolist() == [COLUMN["Z1-Z2:C"]]


def test_a_recipe_runs_on_a_subset_of_the_classes_without_a_test_split(cli, scenes, tmp_path):
    data, out = own_csv(scenes, tmp_path / "a.csv", "Z1-Z4:C", "C1-C2:P", ""), tmp_path / "out"
    cli("run", "demo", "--data", data, "--out", out, *SMALL, "tiny.lengths=[8]")
    assert len(list(out.glob("runs/tiny-*"))) == 3
    assert read_scores(out / "scores/val.npz").classes == ["Z1-Z4:C", "C1-C2:P"]
    assert list(json.loads(cli("recognize", out, folder_of(scenes, "val"), "--json").out)[0]["scores"]) == [
        "Z1-Z4:C",
        "C1-C2:P",
    ]
    assert (out / "report.html").exists()
    cli("train", out / "runs/tiny-standard-8", "--data", scenes, "--out", tmp_path / "wider")
    assert read_card(resolve_model_file(tmp_path / "wider")).config.classes == CLASSES


def test_videos_fine_tune_a_model_and_a_damaged_one_is_named_first(cli, refused, trained, data, tmp_path):
    shutil.rmtree(data)
    cli("synth", "--out", data, "--clips", 4, 2, 1, "--size", 32, 96, "--videos")
    cli("train", trained, "--data", data / "clips.csv", "--out", tmp_path / "run")
    card = read_card(resolve_model_file(tmp_path / "run"))
    assert (card.lineage.seconds, card.lineage.fps) == pytest.approx((3.6, 5))
    assert list(card.config.classes) == open_dataset(data / "clips.csv").label_space.classes
    cli("predict", tmp_path / "run", "--data", data / "clips.csv", "--split", "test", "--out", tmp_path / "s.npz")
    assert np.isfinite(read_scores(tmp_path / "s.npz").table(["videos/test/0000.mp4"], card.config.classes)).all()
    (data / "videos/train/0002.mp4").write_bytes(b"")
    assert "0002.mp4 is cut short" in refused("train", trained, "--data", data / "clips.csv", "--out", tmp_path / "b")


def test_a_submission_has_zeros_for_the_classes_that_the_csv_never_names(cli, scenes, tmp_path):
    data = own_csv(scenes, tmp_path / "a.csv", "Z1-Z4:C", "")
    data.write_text(f"{data.read_text()}\n{folder_of(scenes, 'test')},test,")
    assert "labels 1 of the 64" in cli("run", "demo", "--data", data, "--out", tmp_path, *SMALL, "tiny.lengths=[8]").err
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        (row,) = pickle.loads(archive.read("prediction_results.pkl")).values()
    assert row.nonzero()[1].tolist() == [COLUMN["Z1-Z4:C"]]
    assert row.max() == read_scores(tmp_path / "scores/test.npz").values.item()
