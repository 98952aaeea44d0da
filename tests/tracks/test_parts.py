"""The detector, the camera's motion, the tracker and the simulator, each against answers of its own."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import road_aar
from road_aar.inference.recognition import Agent, Box, Recognition
from road_aar.models.backbones.track_features import pair_features
from road_aar.simulation.detector_noise import observe
from road_aar.simulation.traffic import Ranges, random_world
from road_aar.tracks import detector
from road_aar.tracks.camera_motion import camera_motion
from road_aar.tracks.detections import CAR, COLUMNS, HEIGHT, KIND, PEDESTRIAN, SIGN, TWO_WHEELER, X
from road_aar.tracks.from_frames import tracks_in
from road_aar.tracks.mot_file import GivenTracks
from road_aar.tracks.pixels import PixelScale
from road_aar.tracks.tracker import link
from tests.support import SHARED, needs_shared
from tests.tracks.painting import paint, rectangles_in, walker

CPU = torch.device("cpu")
seeds = st.integers(0, 2**32 - 1)


@needs_shared
@pytest.mark.downloads
def test_the_real_detector_finds_the_crossing_people_of_a_real_clip():
    try:
        detector.load_detector(detector.DEFAULT_DETECTOR)
    except road_aar.UserError as error:
        pytest.skip(str(error))
    result = road_aar.load("tracks").score(SHARED / "real/clips/nuscenes_120")
    (sighting,) = result.sightings(["C4-C1:P+"])
    walker = max(result.agents(sighting), key=lambda agent: len(agent.boxes))
    assert walker.boxes[-1].left - walker.boxes[0].left > 200


def test_without_a_network_the_message_names_the_files_and_their_place():
    with pytest.raises(road_aar.UserError, match=r"config\.json, .*model\.safetensors.*detectors.facebook--detr"):
        road_aar.load("tracks").score(np.zeros((4, 32, 64, 3), np.uint8))


def test_a_rider_and_a_bicycle_are_one_two_wheeler():
    boxes = torch.tensor([[10.0, 30, 40, 50], [18, 10, 32, 42], [70, 10, 80, 42]])
    kinds = torch.tensor([TWO_WHEELER, PEDESTRIAN, PEDESTRIAN])
    table = detector._detection_table(np.zeros((60, 100, 3), np.uint8), boxes, torch.tensor([0.9, 0.8, 0.7]), kinds)
    assert table[:, [KIND, HEIGHT]] == pytest.approx(np.array([[TWO_WHEELER, 0.4], [PEDESTRIAN, 0.32]]))


@pytest.mark.parametrize(("pixels", "zoom"), [(0, 1), (-10, 1), (90, 1), (0, 1.08)])
def test_the_cameras_motion_is_that_of_the_scenery(pixels, zoom):
    scenery = cv2.resize(np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8), (512, 256))
    matrix = cv2.getRotationMatrix2D((255.5, 127.5), 0, zoom) + np.array([[0, 0, pixels], [0, 0, 0]])
    moved = cv2.warpAffine(scenery, matrix, (512, 256), borderMode=cv2.BORDER_REFLECT)
    motion = camera_motion([scenery, moved], [np.zeros((0, COLUMNS))] * 2)
    assert motion == pytest.approx(np.array([[0, 0], [pixels / 512, np.log(zoom)]]), abs=0.003)
    mirrored = camera_motion([scenery[:, ::-1], moved[:, ::-1]], [np.zeros((0, COLUMNS))] * 2)
    assert np.array_equal(mirrored * (-1, 1), motion)


@given(seed=seeds, missed=st.integers(2, 7))
def test_cars_that_pass_each_other_keep_their_tracks_through_a_miss_and_a_turn(seed, missed):
    rng, turn = np.random.default_rng(seed), 0.03
    orders = [rng.permutation(2) for _ in range(10)]
    tables = []
    for frame, order in enumerate(orders):
        near = [-0.4 + (0.07 + turn) * frame, 0.06, 0.14, 0.05, 0.99, CAR, 0.8, 0.1, 0.1]
        far = [0.1 + (turn - 0.05) * frame, 0.04, 0.1, 0.035, 0.99, CAR, 0.2, 0.2, 0.6]
        tables.append(np.array([near, far])[order][: 0 if frame == missed else 2])
    rows = link(tables, np.tile([turn, 0], (10, 1)))
    cars = [{order[row] for order, row in zip(orders, track, strict=True) if row >= 0} for track in rows]
    assert sorted(map(list, cars)) == [[0], [1]]


@given(seed=seeds)
def test_every_detection_is_in_exactly_one_track(seed):
    rng = np.random.default_rng(seed)
    seen = observe(random_world(rng, 12, Ranges(flaws=(0, 1))), rng)
    rows = link(seen.detections, seen.motion)
    for column, table in zip(rows.T, seen.detections, strict=True):
        assert sorted(column[column >= 0]) == list(range(len(table)))


@given(seed=seeds)
def test_a_vehicles_route_is_the_turn_that_it_makes_and_plain_roads_have_none(seed):
    rng = np.random.default_rng(seed)
    assert not any(random_world(rng, 16, Ranges(plain_roads=1)).routes)
    world = random_world(rng, 16, Ranges(plain_roads=0, skew=0))
    outward = {"Z1": (0, -1), "Z2": (1, 0), "Z3": (0, 1), "Z4": (-1, 0)}
    for agent, route in zip(world.agents, world.routes, strict=True):
        if route and agent.kind != "P":
            origin, destination = (np.array(outward[road]) for road in route.split("-"))
            assert (agent.track[-1] - agent.track[0]) @ (destination - origin) > 0


def test_a_van_that_is_half_car_and_half_truck_is_surely_a_vehicle():
    logits = torch.tensor([0.45, 0.1, 0.45]).log()
    assert detector._merge_logits_by_kind(logits, {0: CAR, 1: -1, 2: CAR}).softmax(0).tolist() == pytest.approx(
        [0.9, 0.1, 0]
    )


def test_folding_the_detectors_batch_norm_keeps_its_output():
    from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

    torch.manual_seed(0)
    network, images = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), DetrFrozenBatchNorm2d(4)), torch.rand(1, 3, 5, 5)
    for statistic in network.buffers():
        statistic.uniform_(0.5, 2)
    expected = network(images)
    detector._fold_frozen_batch_norm(network)
    assert not list(network.buffers())
    torch.testing.assert_close(network(images), expected)


def test_the_pieces_of_one_track_line_up_and_a_second_car_does_not():
    """Two pieces of a steady path, and a car that follows the first at three heights."""
    boxes = torch.zeros(1, 3, 16, COLUMNS)
    for track, (steps, lag) in enumerate([(range(6), 0), (range(9, 16), 0), (range(16), 0.15)]):
        for step in steps:
            boxes[0, track, step, :5] = torch.tensor([0.03 * step - 0.2 - lag, 0.05, 0.1, 0.05, 1])
    together, _, apart, _, _, gap, miss, _ = pair_features(boxes, torch.zeros(1, 16, 2))[0].unbind(2)
    assert [together[0, 1], miss[0, 1], miss[1, 0], (2 * gap[1, 0]).sinh()] == pytest.approx([0, 0, 0, 4], abs=1e-4)
    assert [together[0, 2], apart[0, 2].expm1() / 2] == pytest.approx([1, 3], abs=1e-3)


def test_a_faint_agent_is_tracked_at_the_low_threshold_alone(painted_detector, monkeypatch):
    def faint(frame):
        boxes, scores, kinds = rectangles_in(frame)
        return boxes, scores.masked_fill(kinds == PEDESTRIAN, 0.4), kinds

    monkeypatch.setattr("tests.tracks.painting.rectangles_in", faint)
    sets = tracks_in(paint([walker], rate=3), detector.load_detector(detector.DEFAULT_DETECTOR), [0.3, 0.5], CPU)
    assert [len(each.boxes) for each in sets] == [1, 0]


def test_a_scrap_of_a_track_is_an_agent_only_if_there_is_no_other():
    scrap, whole = Agent(0.9, [Box(0, 5, 5, 9, 9)]), Agent(0.7, [Box(time, 0, 0, 1, 1) for time in range(3)])
    for found, listed in [([scrap, whole], [whole]), ([scrap], [scrap])]:
        result = Recognition("", ["a"], [(0, 3)], np.ones((1, 1)), {"a": 0.5}, segment_agents=[{"a": found}])
        assert result.agents(*result.sightings()) == listed


def test_given_classes_become_kinds(tmp_path):
    (tmp_path / "gt.txt").write_text("\n".join(f"1,{kind},{kind},5,9,9,1,{kind}" for kind in (1, 3, 4, 9, 14)))
    frames = [np.zeros((32, 64, 3), np.uint8)]
    boxes = GivenTracks(tmp_path / "gt.txt").at(np.array([0]), frames, PixelScale((0, 0, 64, 32), 64)).boxes[:, 0]
    assert boxes[boxes[:, X].argsort(), KIND].tolist() == [PEDESTRIAN, CAR, TWO_WHEELER, SIGN]


@pytest.mark.parametrize("line", ["1,2,3.5,4,9,9,1,3", "1;2;3,5;4;9;9;1;3", "1\t2\t3.5\t4\t9\t9\t1\t3\t-1"])
def test_given_tracks_may_come_from_a_spreadsheet(tmp_path, line):
    (tmp_path / "gt.txt").write_text(line)
    assert GivenTracks(tmp_path / "gt.txt")._table.tolist() == [[1, 2, 3.5, 4, 9, 9, 1, 3]]
