import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from road_aar.data.datasets.published_files import ACTION_SLOT, TACO_LABEL_RELEASES
from road_aar.data.datasets.taco import TacoDataset
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES
from road_aar.scoring.scores import Scores
from tests.support import SHARED, SMALL, edit_json, ids_of, needs_shared, publish


@pytest.fixture
def download(tmp_path):
    """A TACO download, which has towns and no split files."""
    (tmp_path / "taco" / "ap_Town01").mkdir(parents=True)
    return TacoDataset(tmp_path / "taco")


@needs_shared
def test_the_official_files_are_fetched_once_and_pass_their_checksums(download, tmp_path, monkeypatch):
    publish(monkeypatch, tmp_path / "server", ACTION_SLOT, SHARED.glob("taco/*.json"))
    for _ in range(2):
        assert [len(download.ids(split)) for split in ("train", "val", "test")] == [2753, 977, 1492]
        positives = [download.labels(split, download.ids(split)).activities.sum(0) for split in ("train", "val")]
        assert [(counts.min(), counts.max()) for counts in positives] == [(11, 221), (4, 103)]
        shutil.rmtree(tmp_path / "server", ignore_errors=True)


def test_a_download_with_other_content_is_refused(download, scenes, tmp_path, monkeypatch):
    publish(monkeypatch, tmp_path / "server", ACTION_SLOT, scenes.glob("*.json"))
    with pytest.raises(UserError, match="wrong checksum"):
        download.ids("train")


def test_offline_the_message_says_where_to_put_the_files(download, refused):
    message = refused("check", "--data", download.root)
    assert "taco_val_label.json" in message
    assert f"into {download.root}" in message


def test_official_files_are_never_mixed_with_a_users_own(download):
    (download.root / "taco_train_data.json").write_text('["ap_Town01/a/1"]')
    with pytest.raises(UserError, match=r"has no taco_train_label\.json"):
        download.labels("train", download.ids("train"))


def test_a_wrong_data_folder_is_named(refused, scenes, tmp_path):
    assert "is not a folder. Check --data" in refused("check", "--data", tmp_path / "nowhere")
    assert "has no taco_train_data.json" in refused("check", "--data", tmp_path)
    assert "None of the 13 train clips" in refused("check", "--data", tmp_path, "--splits", scenes)


@pytest.mark.parametrize("clip_id", ["../../x", "/etc/a", "a/../b", "a/b", "a\\..\\b/c/d", "C:/a/b", 7])
def test_a_clip_id_cannot_leave_the_dataset(refused, data, clip_id):
    edit_json(data / "taco_val_data.json", lambda ids: ids.append(clip_id))
    assert "is not a clip id" in refused("check", "--data", data)


def test_repeated_and_shared_ids_are_refused(refused, data):
    edit_json(data / "taco_test_data.json", lambda ids: ids.append(ids_of(data, "train")[0]))
    assert "in both train and test" in refused("check", "--data", data)
    edit_json(data / "taco_val_data.json", lambda ids: ids.append(ids[0]))
    assert "more than once" in refused("check", "--data", data)


@pytest.mark.parametrize(
    "entry", [{"agents": [0] * 63}, {"agents": [2] * 64}, {"agents": None}, {"ego": 4}, {"ego": "1"}]
)
def test_a_faulty_label_is_named(refused, data, entry):
    clip_id = ids_of(data, "train")[3]
    edit_json(data / "taco_train_label.json", lambda labels: labels[clip_id].update(entry))
    assert f'"{next(iter(entry))}" of {clip_id}' in refused("check", "--data", data)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_split_files_as_windows_saves_them(data, encoding):
    ids = ids_of(data, "val")
    (data / "taco_val_data.json").write_text(json.dumps(ids, indent=2), encoding, newline="\r\n")
    assert TacoDataset(data).ids("val") == ids


@needs_shared
@pytest.mark.parametrize("way", ["fetched", "in the root", "as --splits"])
def test_the_test_map_is_scikit_learns_on_the_1444_labelled_clips(cli, download, tmp_path, monkeypatch, way):
    later, flags = SHARED / "taco/2026", []
    for file in SHARED.glob("taco/*.json"):
        shutil.copyfile(file, download.root / file.name)
    if way == "fetched":
        publish(monkeypatch, tmp_path / "server", TACO_LABEL_RELEASES["2026"], later.iterdir())
        flags = ["--labels", "2026"]
    elif way == "in the root":
        shutil.copy(later / "taco_test_label.json", download.root)
    else:
        flags = ["--splits", later]
    ids, labels = ids_of(download.root, "test"), json.loads((later / "taco_test_label.json").read_text())
    values = np.random.default_rng(0).random((len(ids), 64), np.float32)
    Scores(ids, list(CLASSES), values).write(tmp_path / "s.npz")
    words = [tmp_path / "s.npz", "--data", download.root, "--split", "test", *flags]
    found = json.loads(cli("evaluate", *words, "--json").out)
    rows = [ids.index(clip_id) for clip_id in labels]
    expected = average_precision_score([label["agents"] for label in labels.values()], values[rows])
    assert (found["mAP"], found["clips"], found["unlabelled_clips"]) == (pytest.approx(expected, abs=1e-12), 1444, 48)
    assert "all 1492 test ids" in cli("submit", *words, "--out", tmp_path / "s.zip").out


@needs_shared
def test_a_later_release_replaces_the_val_labels_that_are_there(download, tmp_path, monkeypatch):
    for file in SHARED.glob("taco/*.json"):
        shutil.copyfile(file, download.root / file.name)
    publish(monkeypatch, tmp_path / "server", TACO_LABEL_RELEASES["2026"], (SHARED / "taco/2026").iterdir())
    old, new = (
        each.labels("val", each.ids("val")) for each in (download, TacoDataset(download.root, label_release="2026"))
    )
    assert ((old.activities != new.activities).any(1) | (old.ego != new.ego)).sum() == 58


def test_test_labels_are_for_scoring_only(cli, refused, finished, data, tmp_path):
    """With them at hand, all that `run` learns or chooses is the same."""
    labels = json.loads((data / "taco_val_label.json").read_text()).values()
    (data / "taco_test_label.json").write_text(json.dumps(dict(zip(ids_of(data, "test")[1:], labels, strict=False))))
    out = shutil.copytree(finished, tmp_path / "out")
    cli("run", "demo", "--data", data, "--out", out, *SMALL)
    assert (out / "metrics.json").read_text() == (finished / "metrics.json").read_text()
    assert "4 test clips" in cli("evaluate", out / "scores/test.npz", "--data", data, "--split", "test").out
    cli("report", out, "--data", data, "--split", "test", "--out", tmp_path / "r.html")
    assert "threshold from val" in (tmp_path / "r.html").read_text()
    fit = ["fit", "demo", "--runs", out / "runs", "--split", "test", "--out", tmp_path / "fit.yaml"]
    train = ["train", "tiny", "--out", tmp_path / "run", "train.splits=[train,test]"]
    for words in (fit, train):
        assert "test split is for scoring only" in refused(*words, "--data", data, *SMALL)
