import json
import shutil

import pytest

from road_aar.data.datasets import taco_files
from road_aar.data.datasets.taco import TacoDataset
from road_aar.errors import UserError
from tests.support import SHARED, edit_json, ids_of, needs_shared


@pytest.fixture
def download(tmp_path):
    """A TACO download, which has towns and no split files."""
    (tmp_path / "taco" / "ap_Town01").mkdir(parents=True)
    return TacoDataset(tmp_path / "taco")


@needs_shared
def test_the_official_files_are_fetched_once_and_pass_their_checksums(download, tmp_path, monkeypatch):
    server = shutil.copytree(SHARED / "taco", tmp_path / "server")
    monkeypatch.setattr(taco_files, "OFFICIAL_URL", server.as_uri())
    for _ in range(2):
        assert [len(download.ids(split)) for split in ("train", "val", "test")] == [2753, 977, 1492]
        positives = [download.labels(split, download.ids(split)).activities.sum(0) for split in ("train", "val")]
        assert [(counts.min(), counts.max()) for counts in positives] == [(11, 221), (4, 103)]
        monkeypatch.setattr(taco_files, "OFFICIAL_URL", (tmp_path / "gone").as_uri())


def test_a_download_with_other_content_is_refused(download, scenes, monkeypatch):
    monkeypatch.setattr(taco_files, "OFFICIAL_URL", scenes.as_uri())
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
