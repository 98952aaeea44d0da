from dataclasses import replace

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon

from road_aar.data.datasets.opening import open_dataset
from road_aar.simulation.projection import true_boxes
from road_aar.simulation.towns import scenery
from road_aar.simulation.towns.render import render_town
from road_aar.simulation.towns.town import make_town
from road_aar.simulation.towns.weather import random_weather
from road_aar.simulation.traffic import random_world
from tests.support import frames_of

SEEDS = st.integers(0, 2**32 - 1)


def test_the_splits_share_no_town_and_the_same_command_gives_the_same_frames(cli, refused, scenes, tmp_path):
    for name in "ab":
        cli("synth", "--towns", 3, "--out", tmp_path / name, "--clips", 6, 4, 4, "--frames", 3, "--size", 48, 144)
    cli("check", "--data", tmp_path / "a")
    dataset = open_dataset(tmp_path / "a")
    towns = [{each.split("/")[0] for each in dataset.ids(split)} for split in ("train", "val", "test")]
    assert (list(map(len, towns)), len(set.union(*towns))) == ([3, 4, 4], 11)
    assert dataset.synthetic and dataset.labels("test", dataset.ids("test")).activities.any()
    assert frames_of(tmp_path / "a", "val")[2].read_bytes() == frames_of(tmp_path / "b", "val")[2].read_bytes()
    assert "cannot show the labels" in refused("synth", "--towns", "--out", tmp_path / "c", "--splits", scenes)


@settings(max_examples=20)
@given(SEEDS)
def test_an_agent_is_painted_where_its_label_was_worked_out(seed):
    """The pixels that change when one agent is added, against the box of the separate projection."""
    town, rng = make_town(0, seed % 5), np.random.default_rng(seed)
    world = random_world(rng, 2, town.ranges)
    boxes = true_boxes(world, 1 / 6, rng).sides[:, 0, : len(world.agents)]
    candidates = np.flatnonzero(
        (boxes[3] - boxes[1] > 0.03) & (np.abs(boxes[[0, 2]]).max(0) < 0.45) & (boxes[3] < 0.16)
    )
    assume(len(candidates))
    agent, weather, pictures = world.agents[candidates[0]], random_weather(town, rng), []
    assume(weather.kind in ("sun", "cloud"))
    for agents in ([replace(agent, track=agent.track + 1e4)], [agent]):  # both take the same random draws
        world.agents, rng = agents, np.random.default_rng(0)
        bare = replace(town, building_share=0, tree_share=0)
        calm = replace(weather, kind="cloud", noise=0, sky=weather.haze)
        pictures.append(np.asarray(next(render_town(world, bare, calm, (128, 384), rng))[0], int))
    rows, columns = np.nonzero(np.abs(pictures[0] - pictures[1]).max(2) > 40)
    left, top, right, bottom = boxes[:, candidates[0]] * 384 + (192, 64) * 2
    margin = 4 + 0.25 * (bottom - top)
    is_inside = (
        (abs(columns - (left + right) / 2) < (right - left) / 2 + margin)
        & (rows > top - margin)
        & (rows < bottom + margin)
    )
    assert len(rows) > 5 and is_inside.mean() > 0.8


@given(SEEDS)
def test_no_building_stands_on_a_path(seed):
    town, rng = make_town(0, seed % 5), np.random.default_rng(seed)
    world = random_world(rng, 8, town.ranges)
    vehicles = [
        agent.track for agent, route in zip(world.agents, world.routes, strict=True) if route and agent.kind != "P"
    ]
    points = np.concatenate([world.camera.track, *vehicles])
    for building in scenery.buildings(world.streets, town, rng):
        footprint = building.solids.corners[0, 0, :4, :2]
        assert not Polygon(footprint).contains_points(points).any()
