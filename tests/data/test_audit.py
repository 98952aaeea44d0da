import threading
import time

from road_aar.data import audit
from road_aar.data.clips import map_clips
from road_aar.data.datasets.taco import TacoDataset
from tests.support import frames_of


def test_only_clips_that_changed_or_were_damaged_are_read_again(data, monkeypatch):
    assert audit.damaged_files(TacoDataset(data), "val") == []
    opened, looks_whole = [], audit._looks_whole
    monkeypatch.setattr(audit, "_looks_whole", lambda path: opened.append(path) or looks_whole(path))
    assert (audit.damaged_files(TacoDataset(data), "val"), opened) == ([], [])
    frame = frames_of(data, "val", 2)[5]
    frame.write_bytes(bytes(frame.stat().st_size))
    for _ in range(2):
        (fault,) = audit.damaged_files(TacoDataset(data), "val")
        assert str(frame) in fault
    assert all(path.startswith(str(frame.parents[2])) for path in opened)


def test_a_slow_disk_is_read_in_threads_and_the_order_is_kept():
    def slow(number):
        time.sleep(0.03)
        return number, threading.get_ident()

    numbers, threads = zip(*map_clips(slow, range(9)), strict=True)
    assert numbers == tuple(range(9))
    assert len(set(threads)) > 2
