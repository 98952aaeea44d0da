import json
import os
import shutil

import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from road_aar.config.sections import AugmentConfig
from road_aar.models.saved import load_model
from road_aar.storage.model_locations import resolve_model_file
from tests.support import SMALL_X3D


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copy(resolve_model_file(trained), tmp_path / "model.safetensors")


@pytest.fixture
def predict(scenes, tmp_path):
    return lambda model: ["predict", model, "--data", scenes, "--split", "val", "--out", tmp_path / "s.npz"]


def test_a_model_file_stands_alone(cli, predict, model, tmp_path):
    cli(*predict(model))
    assert (tmp_path / "s.npz").exists()
    with safe_open(model, "numpy") as stream:
        assert '"Z1-Z4:C+"' in stream.metadata()["classes"]
        assert '"splits": ["train"]' in stream.metadata()["lineage"]


def test_a_pickled_object_is_never_run(refused, predict, scenes, tmp_path):
    torch.save({"model_state": Trap(tmp_path / "ran")}, tmp_path / "trap.pth")
    assert "not a saved model" in refused(*predict(tmp_path / "trap.pth"))
    train = ["train", "x3d_m", "--data", scenes, "--out", tmp_path / "run", *SMALL_X3D]
    assert "nothing in it was run" in refused(*train, f"model.weights={tmp_path / 'trap.pth'}")
    assert not (tmp_path / "ran").exists()


def test_a_cut_or_changed_file_is_refused(refused, predict, model):
    content = model.read_bytes()
    model.write_bytes(content[:-100])
    assert f"{model} is cut short" in refused(*predict(model))
    model.write_bytes(content[:-100] + bytes(100))
    assert f"{model} is damaged" in refused(*predict(model))


def test_a_newer_format_is_refused(refused, predict, model):
    with safe_open(model, "numpy") as stream:
        metadata = stream.metadata() | {"format_version": "99"}
    model.write_bytes(safetensors.torch.save(safetensors.torch.load(model.read_bytes()), metadata))
    assert "Upgrade road-aar" in refused(*predict(model))


def test_a_config_section_that_a_model_lacks_takes_its_defaults(model):
    with safe_open(model, "numpy") as stream:
        metadata = stream.metadata()
    config = {name: section for name, section in json.loads(metadata["config"]).items() if name != "augment"}
    model.write_bytes(
        safetensors.torch.save(safetensors.torch.load(model.read_bytes()), metadata | {"config": json.dumps(config)})
    )
    assert load_model(model).config.augment == AugmentConfig()
