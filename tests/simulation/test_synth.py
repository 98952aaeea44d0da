import copy
import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from road_aar.labels.atomic_activities import ACTIVITIES, CLASSES
from road_aar.labels.space import TACO_LABELS
from road_aar.simulation.projection import true_boxes
from road_aar.simulation.render import agent_boxes, render
from road_aar.simulation.scene import make_scene
from road_aar.simulation.street_scenes import scene_of
from road_aar.simulation.traffic import Ranges, random_world
from tests.support import frames_of, ids_of


def seen_in(party):
    """An activity's name from its agents' looks, number and path alone."""

    def place(x, y):
        if party[0].kind == "P":
            return {(True, False): "C1", (True, True): "C2", (False, True): "C3", (False, False): "C4"}[x > 0, y > 0]
        return ("Z2" if x > 0 else "Z4") if abs(x) > abs(y) else ("Z3" if y > 0 else "Z1")

    track = np.mean([agent.track for agent in party], 0)
    return f"{place(*track[0])}-{place(*track[-1])}:{party[0].kind}{'+' * (len(party) > 1)}"


def ego_of(camera):
    if np.allclose(camera.track[0], camera.track[-1]):
        return 0
    turn = np.degrees(camera.yaw[-1] - camera.yaw[0])
    return 1 if turn > 5 else 3 if turn < -5 else 2


def mirrored(scene):
    scene = copy.deepcopy(scene)
    for agent in (*scene.bystanders, *(agent for party in scene.parties for agent in party)):
        agent.track, agent.heading = agent.track * (-1, 1), agent.heading * (-1, 1)
    scene.buildings[:, 0] *= -1
    scene.camera.track, scene.camera.yaw = scene.camera.track * (-1, 1), -scene.camera.yaw
    return scene


def pictures(scene):
    return np.stack([np.asarray(frame, float) for frame, _ in render(scene, (128, 384))])


@pytest.mark.parametrize("column", range(64))
def test_a_mirrored_scene_shows_the_mirrored_labels(column):
    ego = column % 4
    scene = make_scene([ACTIVITIES[column]], ego, 4, np.random.default_rng(column))
    other = mirrored(scene)
    assert (seen_in(scene.parties[0]), ego_of(scene.camera)) == (CLASSES[column], ego)
    assert (seen_in(other.parties[0]), ego_of(other.camera)) == (
        CLASSES[TACO_LABELS.mirror_columns[column]],
        TACO_LABELS.ego_mirror[ego],
    )
    # The flipped frames are the picture of that mirrored geometry, agents included.
    flipped, drawn = pictures(scene)[:, :, ::-1], pictures(other)
    assert np.abs(flipped - drawn).mean() < 1.5
    other.parties = []
    empty = pictures(other)
    agents = np.abs(drawn - empty).max(-1) > 20
    assert agents.any()
    assert np.abs(flipped - drawn)[agents].mean() < np.abs(flipped - empty)[agents].mean() / 2


@given(st.sets(st.sampled_from(ACTIVITIES), min_size=1, max_size=11), st.integers(0, 2**32))
def test_every_label_of_a_busy_scene_is_acted_out(activities, seed):
    activities = sorted(activities)
    scene = make_scene(activities, 0, 8, np.random.default_rng(seed))
    assert [seen_in(party) for party in scene.parties] == [activity.name for activity in activities]


def test_the_mask_is_sky_above_and_road_below():
    _, mask = next(render(make_scene([], 0, 2, np.random.default_rng(0)), (64, 192)))
    assert (mask.size, mask.getpixel((48, 0)), mask.getpixel((48, 31))) == ((96, 32), 255, 0)


def test_given_split_files_are_rendered_as_they_are(cli, scenes, tmp_path):
    cli("synth", "--out", tmp_path, "--splits", scenes, "--frames", 3, "--size", 16, 48)
    for split in ("train", "val", "test"):
        assert ids_of(tmp_path, split) == ids_of(scenes, split)
        assert len(frames_of(tmp_path, split, -1)) == 3
    assert (tmp_path / "taco_val_label.json").read_bytes() == (scenes / "taco_val_label.json").read_bytes()
    assert json.loads(cli("check", "--data", tmp_path, "--json").out)["test"]["missing"] == []


def test_existing_data_is_never_replaced(cli, refused, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "frame.jpg").touch()
    assert "not empty" in refused("synth", "--out", tmp_path / "real")
    command = ["synth", "--out", tmp_path / "made", "--clips", 1, 1, 1]
    cli(*command)
    written = frames_of(tmp_path / "made", "val")[0].stat().st_mtime_ns
    cli(*command)
    assert "other frames" in refused(*command, "--frames", 5)
    assert frames_of(tmp_path / "made", "val")[0].stat().st_mtime_ns == written


@given(st.integers(0, 2**32 - 1))
def test_a_world_is_drawn_where_it_is_detected(seed):
    """The renderer and the projection are two computations of one camera."""
    rng = np.random.default_rng(seed)
    world = random_world(rng, 4, Ranges())
    left, _, right, _ = true_boxes(world, 0.25, rng).sides[..., : len(world.agents)]
    assume(world.agents)
    drawn = agent_boxes(scene_of(world, rng), (500, 1000)) / 1000 - 0.5
    is_clear = (right - left > 0.002) & (right - left < 0.05) & (abs(left) < 0.4) & (drawn[..., 2] > drawn[..., 0])
    assert ((drawn[..., 0] + drawn[..., 2] - left - right) / 2)[is_clear] == pytest.approx(0, abs=0.005)


def test_streets_are_a_dataset_with_the_labels_that_show(cli, refused, scenes, tmp_path):
    cli("synth", "--streets", "--out", tmp_path / "a", "--clips", 6, 1, 1, "--frames", 8, "--size", 48, 96)
    cli("check", "--data", tmp_path / "a")
    labels = json.loads((tmp_path / "a/taco_train_label.json").read_text()).values()
    assert 3 < sum(sum(label["agents"]) for label in labels) < 30
    assert "cannot show the labels" in refused("synth", "--streets", "--out", tmp_path / "b", "--splits", scenes)
