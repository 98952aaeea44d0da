import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

pytest.importorskip("spikingjelly")

from spikingjelly.activation_based import surrogate

from road_aar.config import yaml_layers
from road_aar.events.batches import Batch
from road_aar.events.config import CORRUPTIONS, SHIPPED, EventConfig, load_config
from road_aar.events.evaluation import build_spiking_model
from road_aar.events.spiking import Spikes
from road_aar.models.activation_checkpointing import saved_activation_bytes
from road_aar.models.card import read_card_as
from road_aar.storage.model_locations import resolve_model_file
from tests.events.formats import bin_file
from tools.moving_objects import write_dataset

SMALL = ["model.blocks=[1,1]", "model.width=4", "train.batch_size=8", "train.schedule=constant", "data.bins=3"]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A class is a polarity."""
    root, rng = tmp_path_factory.mktemp("digits"), np.random.default_rng(0)
    for split, polarity, number in np.ndindex(2, 2, 12):
        path = root / ("Train", "Test")[split] / str(polarity) / f"{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bin_file((t, *rng.integers(34, size=2), polarity) for t in range(600)))
    return root


def test_neurons_integrate_over_time_and_not_over_the_batch():
    spikes = Spikes(3, 0.5, surrogate.ATan())
    currents = torch.tensor([0.7, 0.4] * 3).view(6, 1, 1, 1)  # 0.35, 0.525 and a spike, 0.35; and never 0.5
    assert spikes(currents).flatten().tolist() == spikes(currents).flatten().tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(("name", "millions"), [("dvs_gesture", 21.3), ("gen1", 8.2)])
def test_the_papers_networks_take_a_step(name, millions):
    config = load_config(name, ["data.classes=[a,b]"])
    model = build_spiking_model(config)
    assert sum(each.numel() for each in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.15)
    frames = torch.rand(1, config.data.bins, 2, *config.size).round()
    totals, counts = model.losses(model(frames), Batch(frames, torch.eye(2)[:1], [np.array([[10, 20, 90, 70, 1.0]])]))
    (totals / counts).sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert next(model.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize("name", ["nmnist_geo", "gen1_small"])
def test_activation_checkpointing_keeps_less_and_gives_the_same_gradients_and_statistics(name):
    config, results, kept = load_config(name, ["data.classes=[a,b]", "data.bins=2"]), [], []
    for recompute in (False, True):
        torch.manual_seed(0)
        model, frames = build_spiking_model(config), torch.rand(2, 2, 2, *config.size).round()
        model.set_recompute(recompute)
        kept.append(saved_activation_bytes(model, frames))
        batch = Batch(frames, torch.eye(2), [np.array([[10, 20, 90, 70, 1.0]])] * 2)
        model.losses(model(frames), batch)[0].sum().backward()
        results.append(([each.grad for each in model.parameters()], list(model.buffers())))
    torch.testing.assert_close(*results)
    assert kept[1] < kept[0] / 3


def test_a_classifier_learns_and_resumes_exactly(cli, refused, digits, scenes, tmp_path):
    def train(name, epochs):
        mixed = ["augment.mix=0.5", "augment.drop=0.5", f"train.epochs={epochs}"]
        cli("events", "train", "nmnist_shape", "--data", digits, "--out", tmp_path / name, *SMALL, *mixed)
        return read_card_as(EventConfig, resolve_model_file(tmp_path / name)).digest

    assert train("parts", 5) != train("whole", 14) == train("parts", 14)
    evaluate = ["events", "evaluate", tmp_path / "whole", "--data", digits, "--json"]
    result = json.loads(cli(*evaluate).out)
    assert (result["accuracy"], result["samples"], result["held_out"]) == (1, 24, True)
    for kind in CORRUPTIONS:
        assert json.loads(cli(*evaluate, "--corrupt", kind).out)["accuracy"] > 0.6
    assert "is a model for events" in refused(
        "predict", tmp_path / "whole", "--data", scenes, "--split", "val", "--out", tmp_path / "s.npz"
    )


def test_a_preview_of_events_refuses_the_options_of_video_datasets(refused, tmp_path):
    message = refused("preview", "gen1_small", "--data", tmp_path, "--fold", "s1", "--out", tmp_path / "p.png")
    assert "take no --fold" in message


def test_the_detector_learns_something_in_a_few_steps(cli, tmp_path):
    """One batch holds all samples. With parts, BatchNorm's statistics on the smallest maps make the AP a gamble."""
    data = write_dataset(tmp_path / "data", (1, 0, 1), labels=8)
    still = ["augment.zoom=0", "augment.flip=0", "augment.shape=0", "model.blocks=[1,1,1,1]", "train.batch_size=8"]
    cli("events", "train", "gen1_small", "--data", data, "--out", tmp_path / "run", *still, "train.epochs=45")
    result = json.loads(cli("events", "evaluate", tmp_path / "run", "--data", data, "--split", "train", "--json").out)
    assert result["AP50"] > 0.5 and result["held_out"] is False
    cli("preview", "gen1_small", "--data", data, "--out", tmp_path / "p.png", "--clips", 2)
    assert len(Image.open(tmp_path / "p.png").getcolors(10**6)) > 10


def test_a_wrong_folder_and_a_missing_extra_are_explained(refused, tmp_path, monkeypatch):
    words = ["events", "train", "ncars", "--data", tmp_path, "--out", tmp_path / "run"]
    assert "n-cars_train/cars" in refused(*words)
    monkeypatch.setattr("road_aar.cli.events.find_spec", lambda name: None)
    assert 'pip install ".[events]"' in refused(*words)


def test_the_two_small_configs_differ_in_shapeaug_alone():
    configs = {name: yaml_layers.flatten(asdict(load_config(name))) for name in yaml_layers.built_in(SHIPPED)}
    assert [key for key, value in configs["nmnist_geo"].items() if value != configs["nmnist_shape"][key]] == [
        "augment.shape"
    ]
