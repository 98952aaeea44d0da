import contextlib
import json
import os
import subprocess
import sys

import pytest
import torch

import road_aar
from road_aar.config.loading import build_config, config_layer, load_config
from road_aar.errors import UserError
from road_aar.models.card import read_card
from road_aar.plugins import import_file
from road_aar.storage.model_locations import resolve_model_file
from road_aar.storage.run_folder import RunFolder
from tests.support import SMALL, documented_file, encode, forget_plugins, moving, weights_digest


@pytest.fixture
def head(tmp_path):
    return documented_file("my_head.py", tmp_path)


@pytest.fixture
def train(scenes, tmp_path):
    return lambda name, *more: ["train", "tiny", "--data", scenes, "--out", tmp_path / name, *SMALL, *more]


def test_a_model_needs_its_plugin_and_loads_where_that_is_installed(cli, refused, train, head, scenes, tmp_path):
    assert len(head.read_text().splitlines()) < 40
    cli(*train("a", "--plugin", head, "head.kind=attentive", "plugins.attentive.temperature=3"))
    assert read_card(resolve_model_file(tmp_path / "a")).config.plugins == {"attentive": {"temperature": 3.0}}
    predict = ["predict", tmp_path / "a", "--data", scenes, "--split", "val", "--out"]
    assert f"--plugin {head}" in cli(*predict, tmp_path / "here.npz").out
    forget_plugins()
    sys.path.append(str(tmp_path))  # so that an import by name would succeed
    try:
        assert "needs the plug-in attentive, from my_head.py" in refused(*predict, tmp_path / "absent.npz")
    finally:
        sys.path.pop()
    assert "my_head" not in sys.modules

    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[road_aar.plugins]\nmy_head = my_head\n")
    command = [sys.executable, "-m", "road_aar", *map(str, predict), tmp_path / "there.npz"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    here, there = (road_aar.evaluate(tmp_path / name, scenes, "val")["AP"] for name in ("here.npz", "there.npz"))
    assert here == there


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from torch import nn", "import absent_library", "my_head.py failed to import: line 4: ModuleNotFoundError"),
        ("class Settings:", "class Settings", "my_head.py failed to import: SyntaxError"),
        ('"attentive"', '"slots"', "The name slots is taken by a built-in head"),
        ('"head"', '"haed"', "Did you mean head?"),
        ("@dataclass", "", "must be a class with @dataclass"),
        ("channels, settings)", "channels)", "needs an argument named `settings`"),
        (".sum(1))", ".sum(2))", "must return Prediction(logits), with logits of shape"),
    ],
)
def test_a_faulty_plugin_gets_a_short_message(refused, train, head, old, new, message):
    head.write_text(head.read_text().replace(old, new))
    error = refused(*train("a", "--plugin", head, "head.kind=attentive")).splitlines()[-1]
    assert message in error and len(error) < 400


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("plugins.attentive.temprature=2", "Did you mean temperature?"),
        ("plugins.attentive.temperature=hot", "could not be converted to Float"),
        ("plugins.atentive.temperature=2", "Did you mean attentive?"),
        ("plugins.attentive=2", "is a section"),
        ("head.kind=atentive", "Did you mean attentive?"),
        ("loss.extra.focal=1", "loss.extra cannot be focal"),
        ("augment.extra.darken=2", "must be between 0 and 1"),
    ],
)
def test_a_misspelt_setting_is_named(refused, train, head, setting, message):
    assert message in refused(*train("a", "--plugin", head, setting))


def test_two_files_cannot_take_one_name(head):
    import_file(head)
    import_file(head)
    (copy := head.with_name("copy.py")).write_text(head.read_text())
    import_file(copy)  # the same code is no conflict
    (other := head.with_name("other.py")).write_text(head.read_text().replace("1.0", "2.0"))
    with pytest.raises(UserError, match=r"taken by the head in copy\.py\. Give the head in other\.py"):
        import_file(other)


def test_a_run_is_refused_only_if_the_code_that_it_used_changed(cli, refused, train, head):
    words, text = train("a", "--plugin", head, "head.kind=attentive"), head.read_text()
    text = text.replace("@dataclass", "SCALE = 1\n\n@dataclass").replace("/ self.temperature", "* SCALE")
    head.write_text(text)
    cli(*words)
    forget_plugins()
    head.write_text(f"{text}\n# A comment.\ndef unused():\n    pass\n")
    assert "trained already" in cli(*words).err
    forget_plugins()
    head.write_text(text.replace("SCALE = 1", "SCALE = 2"))
    assert "the code of the plug-in attentive changed" in refused(*words)


def test_scoring_with_changed_code_warns(cli, train, head, scenes, tmp_path):
    cli(*train("a", "--plugin", head, "head.kind=attentive"))
    words = [
        "predict",
        tmp_path / "a",
        "--plugin",
        head,
        "--data",
        scenes,
        "--split",
        "val",
        "--out",
        tmp_path / "s.npz",
    ]
    assert "has changed" not in cli(*words).err
    forget_plugins()
    head.write_text(head.read_text().replace(".sum(1)", ".amax(1)"))
    assert "plug-in attentive has changed" in cli(*words).err


@pytest.mark.parametrize("command", [["train", "tiny"], ["run", "demo"], ["sweep", "tiny"]], ids=" ".join)
def test_settings_for_a_plugin_that_is_not_chosen_are_refused(refused, scenes, head, tmp_path, command):
    words = ["--data", scenes, "--out", tmp_path / "out", "--plugin", head, "plugins.attentive.temperature=2"]
    assert "attentive, but no model uses it" in refused(*command, *words)


def test_a_plugins_setting_in_another_section_is_pointed_to_its_place(refused, train, head):
    assert "plugins.NAME.SETTING" in refused(*train("a", "--plugin", head, "head.temperature=2"))


def test_a_saved_model_holds_no_path_from_a_plugins_settings(head, tmp_path):
    head.write_text(head.read_text().replace("float = 1.0", "float = 1.0\n    table: str = ''"))
    import_file(head)
    config = load_config("tiny", ["head.kind=attentive", "plugins.attentive.table=/home/ann/table.txt"])
    assert config.without_paths().plugins["attentive"]["table"] == "table.txt"
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann/table.txt").touch()
    with contextlib.chdir(tmp_path):
        for given, stored in (("ann/table.txt", "table.txt"), ("owner/model.v1", "owner/model.v1")):
            config.plugins["attentive"]["table"] = given
            assert config.without_paths().plugins["attentive"]["table"] == stored
    settings = {"plugins": {"attentive": {"temperature": 2}}}  # as in a YAML file whose head is overridden
    assert build_config("tiny", [config_layer("tiny"), settings]) == load_config("tiny")


def test_a_backbone_a_loss_and_an_augmentation_each_take_effect(cli, train, tmp_path):
    common = ["--plugin", documented_file("more_parts.py", tmp_path), "model.backbone=patches", "train.epochs=1"]
    runs = {"plain": [], "darker": ["augment.extra.darken=1"], "focal": ["loss.extra.focal=5"]}
    for name, settings in runs.items():
        cli(*train(name, *common, *settings))
    assert len({weights_digest(tmp_path / name) for name in runs}) == 3
    # With no focus, and its alpha of 0.25, the focal loss is 0.75 of a cross-entropy whose positives weigh a third.
    plain = ["plugins.focal.gamma=0", f"loss.positive_weight={1 / 3}", "loss.auxiliary=0", "model.branch=vehicle_group"]
    cli(*train("same", *common, "loss.extra.focal=1", *plain))
    (row,) = RunFolder(tmp_path / "same").history()
    assert row["focal"] == pytest.approx(0.75 * row["activity"], rel=1e-4)
    cli("export", tmp_path / "focal", "--out", tmp_path / "m.pt2")
    assert torch.export.load(tmp_path / "m.pt2").module()(torch.zeros(3, 8, 32, 96, 3).byte()).shape == (3, 64)


def test_a_dataset_trains_and_scores(cli, refused, tmp_path):
    for number, name in enumerate(
        f"{split}/{kind}/a.mp4" for split in ("train", "val") for kind in ("braking", "turning")
    ):
        encode(tmp_path / "data" / name, moving(8, number))
    plugin = documented_file("more_parts.py", tmp_path)
    data = ["--plugin", plugin, "--data", tmp_path / "data", "--dataset", "folders"]
    assert "--dataset folders" in cli("train", "tiny", *data, "--out", tmp_path / "run", *SMALL).out
    cli("predict", tmp_path / "run", *data, "--split", "val", "--out", tmp_path / "s.npz")
    result = json.loads(cli("evaluate", tmp_path / "s.npz", *data, "--split", "val", "--json").out)
    assert (list(result["AP"]), result["clips"], result["held_out"]) == (["braking", "turning"], 2, True)
    assert "has no settings" in refused("check", *data, "--dataset-setting", "camera=left")
