import numpy as np
import pytest

from road_aar.events import gen1
from road_aar.events.gen1_metrics import box_metrics
from tools.moving_objects import BOX, write_dat


def recording(root, boxes, t, x):
    (root / "test").mkdir()
    np.save(root / "test/a_bbox.npy", np.array([(1_000_000, *box, 0, 1, 0) for box in boxes], BOX))
    write_dat(root / "test/a_td.dat", t, x, 0 * t, 0 * t)
    return gen1.list_samples(root, "test", 125_000)


def test_events_out_of_order_are_counted_and_one_outside_the_sensor_is_dropped(tmp_path):
    t = np.arange(800_050, 1_100_000, 100)
    (sample,) = recording(tmp_path, [(10, 10, 50, 50)], t, np.where(t == 900_050, 400, 5))
    content = sample.path.read_bytes()
    header, records = content[: -8 * len(t)], np.frombuffer(content[-8 * len(t) :], "<u8")
    sample.path.write_bytes(header + records.reshape(-1, 8)[:, ::-1].tobytes())  # also across both ends of the window
    counts = sample.frames(5, (240, 304)).sum((1, 2, 3)).tolist()
    assert counts == [250, 249, 250, 250, 250]


def test_a_perfect_detector_scores_one_on_a_box_that_overhangs_the_frame(tmp_path):
    pytest.importorskip("pycocotools")
    samples = recording(tmp_path, [(-60, 100, 110, 50), (270, 200, 90, 90)], np.arange(9), np.arange(9))
    found = np.array([(0, 100, 50, 150, 0, 0.9), (270, 200, 304, 240, 0, 0.8)])
    assert box_metrics(samples, [samples[0].boxes], [found])["mAP"] == pytest.approx(1)
