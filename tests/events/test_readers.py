import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from road_aar.errors import UserError
from road_aar.events.batches import list_samples
from road_aar.events.config import load_config
from road_aar.events.gen1_metrics import box_metrics
from road_aar.events.readers import Dat, read_aedat, read_bin
from road_aar.events.samples import Sample
from tests.events.formats import aedat2_file, aedat3_file, aedat4_file, bin_file, dat_file
from tests.support import SHARED, needs_shared
from tools.moving_objects import BOX

pytest.importorskip("aedat")

EVENTS = [(37, 0, 127, 1), (70_000, 101, 3, 0), (8_388_607, 127, 64, 1)]
FORMATS = {
    "a.bin": (bin_file, read_bin),
    "a_td.dat": (dat_file, lambda path: Dat(path).events()),
    "bare_td.dat": (lambda events: dat_file(events, b""), lambda path: Dat(path).events()),
    "two.aedat": (aedat2_file, read_aedat),
    "three.aedat": (aedat3_file, read_aedat),
    "four.aedat4": (aedat4_file, read_aedat),
}


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def listed(events):
    return list(zip(*(values.tolist() for values in events), strict=True))


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_back(name, tmp_path):
    build, read = FORMATS[name]
    assert listed(read(written(tmp_path / name, build(EVENTS)))) == EVENTS


@pytest.mark.parametrize("end", [-1, -3, 1, 0])
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_short_is_named(name, end, tmp_path):
    build, read = FORMATS[name]
    with pytest.raises(UserError, match=f"{name} is cut short"):
        read(written(tmp_path / name, build(EVENTS)[:end]))


@settings(max_examples=400)
@given(st.sampled_from(list(FORMATS)), st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=4)), max_size=3))
def test_any_bytes_give_a_histogram_or_an_error(tmp_path_factory, name, changes):
    content = bytearray(FORMATS[name][0](EVENTS))
    for place, new in changes:
        content[place % len(content) : place % len(content) + (len(new) or 1)] = new
    with contextlib.suppress(UserError):
        frames = Sample("", written(tmp_path_factory.mktemp("fuzz") / name, content), (128, 128)).frames(2, (128, 128))
        assert frames.sum() <= len(content) / 5


def test_clocks_that_wrap(tmp_path):
    assert listed(read_bin(written(tmp_path / "a.bin", bin_file([(0, 0, 240, 0), (5, 1, 2, 1)])))) == [(8197, 1, 2, 1)]
    assert read_aedat(written(tmp_path / "a.aedat", aedat3_file([(2**31 + 9, 1, 2, 1)]))).t.tolist() == [2**31 + 9]


@needs_shared
def test_a_real_recording():
    events = read_bin(SHARED / "nmnist/train/5/1.bin")
    assert (len(events.t), events.p.sum(), listed(events)[0], events.t[-1]) == (4681, 2328, (893, 18, 16, 1), 305924)


def test_a_window_of_a_huge_recording_is_read_and_the_whole_is_refused(tmp_path):
    path = written(tmp_path / "a_td.dat", dat_file([]))
    with path.open("r+b") as stream:
        stream.seek(8 * 10**8, 2)  # a hundred million events at time 0, which take no room on the disk
        stream.write(dat_file(EVENTS, b""))
    assert listed(Dat(path).events((37, 70_000))) == EVENTS[1:2]
    with pytest.raises(UserError, match="over 50,000,000 events"):
        Dat(path).events()


@pytest.mark.parametrize(
    ("config", "pattern", "build"),
    [
        ("cifar10_dvs", "CIFAR10DVS/{}/cifar10_{}.aedat", aedat2_file),
        ("cifar10_dvs", "{}/{}.aedat4", aedat4_file),
        ("ncaltech101", "Caltech101/{}/image_{}.bin", bin_file),
    ],
)
def test_the_last_tenth_of_each_class_is_the_test_split(config, pattern, build, tmp_path):
    for name, number in ((name, number) for name in ("ant", "bee") for number in range(1, 11)):
        written(tmp_path / pattern.format(name, number), build(EVENTS))
        written(tmp_path / f"Annotations/{name}/annotation_{number}.bin", b"boxes")
    written((tmp_path / pattern.format("ant", 1)).with_name("._1.bin"), b"")
    train, test = (list_samples(load_config(config), tmp_path, split) for split in ("train", "test"))
    assert len(train) == 18
    assert [(each.label, each.path) for each in test] == [
        (name, tmp_path / pattern.format(name, 10)) for name in ("ant", "bee")
    ]
    assert test[0].frames(3, test[0].sensor).sum() == 3


def test_a_car_sample_is_stretched_from_its_own_extent(tmp_path):
    written(
        tmp_path / "Prophesee_Dataset_n_cars/n-cars_test/cars/obj_1_td.dat", dat_file([(0, 0, 0, 1), (9, 49, 19, 1)])
    )
    (sample,) = list_samples(load_config("ncars"), tmp_path, "test")
    assert (sample.label, sample.frames(1, (80, 80))[0, 1, -1, -1]) == ("cars", 1)


def test_gestures_are_cut_by_their_labels(tmp_path):
    written(tmp_path / "DvsGesture/user01_led.aedat", aedat3_file(EVENTS))
    written(tmp_path / "DvsGesture/trials_to_train.txt", b"user01_led.aedat\r\n\r\n")
    written(
        tmp_path / "DvsGesture/user01_led_labels.csv",
        b"class,startTime_usec,endTime_usec\r\n1,37,70000\r\n11,70000,9000000\r\n",
    )
    samples = list_samples(load_config("dvs_gesture"), tmp_path, "train")
    assert [(each.label, each.frames(2, (128, 128)).sum()) for each in samples] == [("clap", 1), ("other", 2)]


@pytest.mark.parametrize("time_field", ["ts", "t"])
def test_gen1_takes_the_window_before_each_box_that_counts(time_field, tmp_path):
    written(
        tmp_path / "train_a/train/a_td.dat", dat_file([(875_000, 1, 1, 1), (875_001, 303, 239, 0), (10**6, 2, 2, 1)])
    )
    boxes = [
        (500_000, 0, 0, 50, 50, 0),
        (10**6, 5, 6, 10, 29, 1),
        (10**6, 0, 0, 9, 90, 0),
        (2 * 10**6, 0, 0, 20, 20, 0),
    ]
    table = np.array([(*box, 1, 0) for box in boxes], [(time_field, "<i8"), *BOX.descr[1:]])
    np.save(tmp_path / "train_a/train/a_bbox.npy", table)
    (sample,) = list_samples(load_config("gen1"), tmp_path, "train")
    assert sample.boxes.tolist() == [[5, 6, 15, 35, 1]]
    assert sample.frames(5, (240, 304)).nonzero().tolist() == [[0, 0, 239, 303], [4, 1, 2, 2]]


def test_gen1s_metric_worked_out_on_paper(tmp_path):
    pytest.importorskip("pycocotools")
    samples = [Sample("", tmp_path, None, span=(0, t)) for t in (10**6, 2 * 10**6)]
    truths = [np.array([[0, 0, 100, 50, 0.0]]), np.array([[0, 0, 40, 100, 1.0]])]
    # The car is exact, beside a false one too small to count. The pedestrian overlaps by 0.62, after a surer false one.
    found = [
        np.array([[0, 0, 100, 50, 0, 0.5], [200, 0, 209, 50, 0, 0.9]]),
        np.array([[0, 0, 40, 62, 1, 0.5], [200, 0, 240, 100, 1, 0.9]]),
    ]
    expected = {"mAP": 0.575, "AP50": 0.75, "AP75": 0.5, "AP_car": 1, "AP_pedestrian": 0.15}
    assert box_metrics(samples, truths, found) == pytest.approx(expected)
    assert box_metrics(samples, truths, [np.zeros((0, 6))] * 2)["mAP"] == 0
