import json
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import av
import duckdb
import numpy as np
import pandas as pd
import pytest

import road_aar
from road_aar.archive import scanning
from road_aar.archive.index import Index
from road_aar.archive.writer import IndexWriter
from road_aar.pipeline.recognizer import Recogniser
from tests.support import encode, folder_of, lossless, moving
from tests.tracks.painting import crossing_car, paint, walker


@pytest.fixture
def scan(trained, fleet):
    return lambda footage="fleet": road_aar.scan(trained, footage, "index")


@pytest.fixture
def a_part_for_each_input(monkeypatch):
    monkeypatch.setattr("road_aar.archive.writer.PART_ROWS", 1)
    monkeypatch.setattr(scanning, "_MOST_UNSAVED", 1)


def test_search_prints_what_recognize_prints(cli, trained, scenes, fleet):
    shutil.copytree(folder_of(scenes, "val") / "rgb/downsampled", fleet / "=frames")
    assert "4 scored" in cli("scan", trained, "fleet", "--out", "index", "--fps", 5).out
    middle = float(np.median(road_aar.load(trained).score("fleet/b.mp4").timeline))
    for question in (["--threshold", middle], ["--find", "*:K", "--find", "Z1-*:P+", "--threshold", middle], []):
        recognize = ["recognize", trained, "fleet", "--fps", 5, *question]
        assert cli("search", "index", *question, "--csv").out == cli(*recognize, "--csv").out
    found, expected = (json.loads(cli(*words, "--json").out) for words in (["search", "index"], recognize))
    assert [each["input"] for each in found] == [each["input"] for each in expected]
    command = [sys.executable, "-X", "importtime", "-m", "road_aar"]
    for words in (["search", "index"], ["scan", str(trained), "fleet", "--out", "index", "--fps", "5"]):
        assert (
            "torch" not in subprocess.run([*command, *words], capture_output=True, text=True, check=True).stderr.split()
        )


def test_a_track_models_agents_are_kept(cli, painted_detector, tmp_path, monkeypatch):
    monkeypatch.setattr("road_aar.archive.index._ROWS_PER_GROUP", 2)
    lossless(tmp_path / "v/1.mp4", paint([crossing_car], rate=3), 3)
    lossless(tmp_path / "v/2.mp4", paint([lambda time: walker(0.6 * time - 0.5)], 13, 3), 3)
    cli("scan", "tracks", tmp_path / "v", "--out", tmp_path / "index")
    found = [each["activities"] for each in json.loads(cli("search", tmp_path / "index", "--json").out)]
    assert found == [
        each["activities"] for each in json.loads(cli("recognize", "tracks", tmp_path / "v", "--json").out)
    ]
    assert [len(activities[0]["agents"]) for activities in found] == [1, 1]


def test_it_takes_in_new_changed_and_moved_files_and_forgets_deleted_ones(scan, fleet, agrees):
    assert (scan().scored, scan().unchanged) == (3, 3)
    encode(fleet / "new.mp4", moving(12, 7))
    encode(fleet / "b.mp4", moving(14, 8))
    (fleet / "a/2.mp4").rename(fleet / "moved.mp4")
    (fleet / "a-b.mp4").unlink()
    assert scan() == scanning.ScanSummary(scored=2, unchanged=1, forgotten=2)
    agrees()


def test_a_disk_that_is_unplugged_is_not_forgotten(scan, fleet, tmp_path):
    encode(tmp_path / "disk/c.mp4", moving(12, 7))
    scan(["fleet", "disk"])
    (tmp_path / "disk/c.mp4").unlink()
    summary = scan(["fleet", "disk"])
    assert summary.forgotten == scan().forgotten == 0 and "disk holds no videos" in summary.faults[0]


def test_a_file_that_fails_is_listed_and_loses_its_old_scores(cli, refused, trained, scan, fleet, agrees):
    scan()
    (fleet / "b.mp4").write_bytes(b"not a video")
    assert "b.mp4 is cut short" in refused("scan", trained, "fleet", "--out", "index")
    assert "b.mp4" in cli("search", "index").err
    agrees(status=1)
    encode(fleet / "b.mp4", moving(12))
    assert scan().scored == 1 and "b.mp4" not in cli("search", "index").err


def test_models_and_folders_are_not_mixed(refused, trained, finished, scan, fleet):
    scan()
    for words in ([finished], [trained, "--crop", "top=10%"], [trained, "--segment", 2]):
        assert "cannot be mixed" in refused("scan", words[0], "fleet", *words[1:], "--out", "index")
    Path("index/_index.json").unlink()
    assert "cannot be mixed" in refused("scan", finished, "fleet", "--out", "index")
    assert "holds other files" in refused("scan", trained, "fleet", "--out", "fleet")
    assert "is no index" in refused("search", "fleet")


@pytest.mark.parametrize("damage", ["cut short", "empty", "one bit"])
def test_a_damaged_part_is_named_and_alone_scanned_again(cli, trained, scan, agrees, a_part_for_each_input, damage):
    scan()
    part = next(Path("index").glob("*.parquet"))
    content = bytearray(part.read_bytes())
    content[content.rindex(pd.read_parquet(part)["score_Z1-Z2:C"].to_numpy()[:1].tobytes())] ^= 1
    part.write_bytes(content[: {"cut short": 500, "empty": 0, "one bit": None}[damage]])
    searched = cli("search", "index", "--threshold", 0, "--json", status=1)
    assert part.name in searched.err and len(json.loads(searched.out)) == 2
    again = cli("scan", trained, "fleet", "--out", "index")
    assert part.name in again.err and "1 scored, 2 already" in again.out
    agrees()


def test_damaged_settings_are_written_again(refused, scan, agrees):
    scan()
    Path("index/_index.json").write_text("{")
    assert "_index.json is damaged" in refused("search", "index")
    assert scan().unchanged == 3
    agrees()


def test_an_interrupted_scan_keeps_its_work_and_a_claimed_input_is_left_alone(scan, fleet, agrees, monkeypatch):
    def interrupt_at_b(self, clip, score=Recogniser.try_clip):
        if clip.path.name == "b.mp4":
            raise KeyboardInterrupt
        return score(self, clip)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recogniser, "try_clip", interrupt_at_b)
        scan()
    claim = IndexWriter(Path("index"), Index.open(Path("index")).settings).claim(str(fleet.resolve() / "b.mp4"))
    assert scan() == scanning.ScanSummary(unchanged=2, elsewhere=1)
    claim.release()
    assert scan().scored == 1
    agrees()


def test_pandas_and_duckdb_read_it_with_the_time_of_day(trained, fleet):
    with av.open(fleet / "b.mp4") as plain, av.open(fleet / "timed.mp4", "w") as timed:
        timed.metadata["creation_time"] = "2026-03-04T23:59:59.000000Z"
        stream = timed.add_stream_from_template(plain.streams.video[0])
        for packet in (each for each in plain.demux() if each.size):
            packet.stream = stream
            timed.mux(packet)
    road_aar.scan(trained, "fleet", "index", seconds=0.9)
    rows, result = pd.read_parquet("index"), road_aar.load(trained, seconds=0.9).score("fleet/timed.mp4")
    assert rows[rows.input == "fleet/timed.mp4"]["score_Z1-Z2:C"].tolist() == result.timeline[:, 0].tolist()
    latest = duckdb.sql("select max(recorded), count(distinct input) from 'index/*.parquet' where recorded is not null")
    assert latest.fetchall() == [(datetime(2026, 3, 5), 1)]
