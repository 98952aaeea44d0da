"""A command replaces only its own kind of output, and never an input."""

import argparse
import io
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch

from road_aar.cli.main import build_parser
from road_aar.errors import UserError
from road_aar.scoring.scores import read_scores
from road_aar.storage.model_locations import resolve_model_file
from tests.events.formats import bin_file
from tests.support import SMALL, encode, folder_of, moving, write_export
from tools.baseline import PlainModel

DATA, VAL = ["--data", "data"], ["--data", "data", "--split", "val"]
RECIPE = ["recipe.yaml", "--runs", "out/runs", *DATA]
ONE_EPOCH = ["student.train.epochs=1", "student.train.teacher_views=1"]
# For each command that writes: its words up to the output, a name for that, and inputs that look like one.
COMMANDS = {
    "predict": (["predict", "run", *VAL, "--out"], "s.npz", ["run/epoch-002.safetensors"]),
    "ensemble": (["ensemble", *RECIPE, "--split", "val", "--out"], "s.npz", ["recipe.yaml"]),
    "submit": (["submit", "out/scores/val.npz", *VAL, "--out"], "s.zip", ["out/scores/val.npz"]),
    "report": (["report", "run", "--out"], "r.html", ["run/metrics.jsonl"]),
    "fit": (["fit", *RECIPE, "--out"], "f.yaml", ["recipe.yaml", "run/config.yaml", "out/fused.yaml"]),
    "average": (["average", "run", *DATA, "--out"], "m.safetensors", ["run/epoch-001.safetensors"]),
    "export": (["export", "run", "--out"], "m.pt2", ["run/epoch-002.safetensors"]),
    "import-checkpoint": (
        ["import-checkpoint", "w.pth", "--out"],
        "m.safetensors",
        ["w.pth", "run/epoch-001.safetensors"],
    ),
    "preview": (["preview", "tiny", *DATA, *SMALL, "--out"], "p.png", ["mask.png"]),
    "preview, moving": (["preview", "tiny", *DATA, *SMALL, "--out"], "p.gif", ["drive.mp4"]),
    "recognize": (["recognize", "run", "drive.mp4", "--attention"], "look.mp4", ["drive.mp4"]),
    "search, page": (["search", "index", "--html"], "hits.html", ["drive.mp4"]),
    "import-labels": (["import-labels", "export.json", "--out"], "clips.csv", ["export.json"]),
    "scan": (["scan", "run", "drive.mp4", "--out"], "", ["run", "data"]),
    "train": (["train", "run", *DATA, "--out"], "", ["run", "data"]),
    "sweep": (["sweep", "tiny", *DATA, *SMALL, "--out"], "", ["run", "data"]),
    "share": (["share", "run", "--out"], "", ["run", "data"]),
    "distill": (["distill", *RECIPE, *ONE_EPOCH, "--out"], "", ["out/runs/tiny-standard-8", "data"]),
    "synth": (["synth", "--splits", "data", "--frames", 2, "--out"], "", ["data"]),
    "events train": (
        ["events", "train", "nmnist_geo", "--data", "digits", "train.epochs=1", "--out"],
        "",
        ["digits", "run"],
    ),
    "run": (["run", "recipe.yaml", *DATA, "--out"], "", []),
    "demo": (["demo", "--out"], "", []),
}


@pytest.fixture
def project(finished, trained, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("road_aar.ensemble.fitting.FOLDS", 3)  # there are seven val clips
    for source, name in ((finished, "out"), (trained, "run"), (scenes, "data")):
        shutil.copytree(source, name)
    shutil.copy("out/fused.yaml", "recipe.yaml")
    (tmp_path / "mask.png").symlink_to(next(folder_of(tmp_path / "data", "train").glob("mask/*/*")))
    encode(tmp_path / "drive.mp4", moving(8))
    for digit in range(4):
        (tmp_path / f"digits/train/{digit}").mkdir(parents=True)
        (tmp_path / f"digits/train/{digit}/1.bin").write_bytes(bin_file([(0, digit, 1, 1)]))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")}


def strangers(name):
    """Files of the output's own format that road-aar did not write."""
    stream = io.BytesIO()
    if name.endswith(".npz"):
        np.savez(stream, ids=["a"], classes=["Z1-Z2:C"], scores=[[0.5]])
    elif name.endswith(".zip"):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("prediction_results.pkl", pickle.dumps({"a": np.zeros((1, 64), np.float32)}))
    return [b"<html>title: someone's week of work", *filter(None, [stream.getvalue()])]


def test_the_table_has_every_command_that_writes():
    def writers(parser, prefix=""):
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                yield from (
                    each for name, inner in action.choices.items() for each in writers(inner, f"{prefix} {name}")
                )
            elif action.dest in ("out", "attention", "html"):
                yield prefix.strip()

    assert set(writers(build_parser())) == {name.partition(",")[0] for name in COMMANDS}


@pytest.mark.parametrize("command", COMMANDS)
def test_neither_an_input_nor_a_strangers_file_is_lost(cli, refused, project, kinetics_file, command):
    words, name, inputs = COMMANDS[command]
    if command == "events train":
        pytest.importorskip("spikingjelly")
    if command == "import-checkpoint":
        torch.save(PlainModel(kinetics_file, (4, 1, 3)).state_dict(), "w.pth")
    if command == "search, page":
        cli("scan", "run", "drive.mp4", "--out", "index")
    write_export(project / "export.json", project / "drive.mp4")
    targets = list(inputs)
    for number, file in enumerate(
        [name] if name else ["report.html", "submission.zip", "metrics.json", "fused.yaml", "run.json"]
    ):
        for variant, content in enumerate(strangers(file) if file != "run.json" else [b"{}"]):
            if not (file == "run.json" and command in ("run", "demo")):
                (folder := project / f"theirs-{number}-{variant}").mkdir()
                (folder / file).write_bytes(content)
                targets.append(folder / name)
    before = contents(project)
    for target in targets:
        assert "choose another" in refused(*words, target).lower()
    assert contents(project) == before
    for _ in range(2 if name else 0):  # its own output it does replace
        cli(*words, name)


def test_its_own_kind_of_file_is_kept_when_it_is_the_input(cli, refused, project):
    cli(*COMMANDS["fit"][0], "fitted.yaml")
    assert "is an input" in refused("fit", "fitted.yaml", *RECIPE[1:], "--out", "./fitted.yaml")


def test_the_python_api_has_the_same_guard(project):
    with pytest.raises(UserError, match="is not a scores file"):
        read_scores(project / "out/scores/val.npz").write(resolve_model_file(project / "run"))


def test_no_result_of_an_earlier_recipe_stays(cli, project):
    (project / "data/taco_test_data.json").unlink()
    text = cli("run", "recipe.yaml", *DATA, "--out", "out", "weights={tiny/merged: 0}").out
    assert "submission" not in text
    assert not (project / "out/submission.zip").exists() and not (project / "out/scores/test.npz").exists()
