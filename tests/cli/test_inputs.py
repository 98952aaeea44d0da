"""Awkward input through the command line, beside the cases that stand with their own modules' tests."""

import json
import resource
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from road_aar.config.sections import FrameFormat
from road_aar.inference.engine import Engine
from road_aar.labels.atomic_activities import CLASSES
from road_aar.models.card import read_card
from road_aar.models.saved import load_model, save_model
from road_aar.scoring.scores import read_scores
from road_aar.simulation.write_dataset import synthesise
from road_aar.storage.model_locations import resolve_model_file
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.learner import VideoLearner
from tests.support import SMALL, edit_json, encode, frames_of, weights_digest


@pytest.fixture
def predict(cli, tmp_path):
    def run(model, data, *flags):
        cli("predict", model, "--data", data, "--split", "val", "--out", tmp_path / "s.npz", *flags)
        return read_scores(tmp_path / "s.npz").values

    return run


def test_a_hundred_frames_are_ten_windows_of_sixteen(cli, predict, tmp_path, monkeypatch):
    cli("synth", "--out", tmp_path / "data", "--clips", 1, 1, 1, "--frames", 100, "--size", 32, 96)
    cli("train", "tiny", "--data", tmp_path / "data", "--out", tmp_path / "run", *SMALL, "input.frames=16")
    seen, run = [], Engine.run
    monkeypatch.setattr(
        Engine,
        "run",
        lambda self, decoded: seen.extend(decoded[FrameFormat((32, 96))][1][16, False]) or run(self, decoded),
    )
    predict(tmp_path / "run", tmp_path / "data")
    assert [each.tolist() for each in seen] == [[list(range(start, start + 96, 6)) for start in range(10)]]


@pytest.mark.parametrize("length", [8, 32, 64])
def test_any_length_works_or_is_refused_before_training(cli, refused, predict, scenes, tmp_path, length):
    settings = [*SMALL, "train.epochs=1", f"input.frames={length}"]
    cli("train", "tiny", "--data", scenes, "--out", tmp_path / "run", *settings)
    assert predict(tmp_path / "run", scenes).shape == (7, 64)
    wide = ["model.weights=random", "input.size=[512,1536]", f"input.frames={length}"]
    message = refused("train", "internvideo2_s", "--data", scenes, "--out", tmp_path / "wide", *wide)
    assert "14" in message and "Training" not in message


def test_training_flips_the_labels_of_a_subset_that_is_not_closed(cli, data, tmp_path, monkeypatch):
    label = {"agents": [int(name in ("Z1-Z2:C", "C1-C2:P")) for name in CLASSES], "ego": 1}
    edit_json(data / "taco_train_label.json", lambda labels: labels.update(dict.fromkeys(labels, label)))
    seen, losses = [], VideoLearner.losses
    monkeypatch.setattr(VideoLearner, "losses", lambda self, batch: seen.append(batch.targets) or losses(self, batch))
    cli(
        "train", "tiny", "--data", data, "--out", tmp_path / "run", *SMALL, "augment.flip=1", "model.branch=['Z1-Z4:C']"
    )
    assert {CLASSES[column] for each in seen for column in each.activities.nonzero()[:, 1]} == {"Z1-Z4:C", "C4-C3:P"}
    assert torch.cat([each.ego for each in seen]).unique().tolist() == [3]


def test_a_branch_with_no_val_positive_is_still_saved(cli, data, tmp_path):
    edit_json(
        data / "taco_val_label.json", lambda labels: [each["agents"].__setitem__(0, 0) for each in labels.values()]
    )
    cli("train", "tiny", "--data", data, "--out", tmp_path / "run", *SMALL, f"model.branch=['{CLASSES[0]}']")
    assert RunFolder(tmp_path / "run").kept_epochs() == [1, 2]


def test_large_logits_keep_their_ranking_in_bfloat16(predict, trained, scenes, tmp_path):
    model = load_model(resolve_model_file(trained))
    model.head.bias.data += 9
    save_model(model, tmp_path / "m.safetensors", read_card(resolve_model_file(trained)).lineage, 1)
    scores = predict(tmp_path / "m.safetensors", scenes, "--precision", "bf16")
    assert scores.min() > 0.99 and np.median([len(set(column)) for column in scores.T]) >= 6


def test_links_and_awkward_folder_names_change_nothing(cli, predict, trained, scenes, tmp_path):
    root = tmp_path / "Données [2] 交差点 100%"
    root.mkdir()
    for entry in scenes.iterdir():
        (root / entry.name).symlink_to(entry)
    (root / "__MACOSX").mkdir()
    cli("train", "tiny", "--data", root, "--out", root / "my run [*]", *SMALL)
    assert weights_digest(root / "my run [*]") == weights_digest(trained)
    assert np.array_equal(predict(root / "my run [*]", root), predict(trained, scenes))


def test_what_a_broken_download_leaves_is_named(refused, data):
    frame = frames_of(data, "val")[3]
    frame.unlink()
    frame.symlink_to("gone.jpg")
    assert f"{frame} is damaged" in refused("check", "--data", data)
    for content in ("", "<!DOCTYPE html>", '["a/b/c", "a/b'):
        (data / "taco_train_data.json").write_text(content)
        assert "taco_train_data.json is not valid JSON" in refused("check", "--data", data)


@pytest.mark.parametrize("content", ["{}", "[]"])
def test_another_programs_file_in_place_of_ours_is_named(refused, finished, data, tmp_path, content):
    out = shutil.copytree(finished, tmp_path / "out")
    commands = {
        out / "metrics.json": [["recognize", out, data], ["report", out, "--data", data, "--out", out / "r.html"]],
        out / "runs/tiny-standard-8/run.json": [["run", "demo", "--data", data, "--out", out, *SMALL]],
        data / "synthetic.json": [["check", "--data", data], ["synth", "--out", data]],
    }
    for path, lines in commands.items():
        whole = path.read_bytes()
        path.write_text(content)
        for words in lines:
            assert f"{path} is damaged" in refused(*words)
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epochs=010", "base 8"),
        ("model.weights=${oc.env:HOME}", "is not filled in"),
        ("model.init=~nobody_at_all/run", "There is no model"),
        ("train.lr=.nan", "must be between"),
        ("train.lr=0,001", "train.lr"),
    ],
)
def test_a_setting_is_never_read_as_something_else(refused, scenes, tmp_path, setting, message):
    assert message in refused("train", "tiny", "--data", scenes, "--out", tmp_path / "run", setting)


def huge_png(data, path):
    Image.new("L", (1, 1)).save(path, "PNG")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + content[24:29]
    frames_of(data, "train")[0].write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    return ["check"]


def sparse(data, path):
    with path.open("wb") as stream:
        stream.truncate(2**33)
    shutil.move(path, data / "taco_train_data.json")
    return ["check"]


def zip_bomb(data, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("scores.npy", b"")
        archive.getinfo("scores.npy").file_size = 2**31
    return ["evaluate", path, "--split", "val"]


def recipe(text):
    return lambda data, path: path.write_text(text) and ["run", path, "--out", path.with_name("out")]


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
PAST_LIMITS = {
    "frame": (huge_png, "limit of 8192 pixels"),
    "split file": (sparse, "limit of 128 MB"),
    "scores": (zip_bomb, "unpacks to over"),
    "an empty file": (recipe("\n"), "is empty"),
    "config size": (recipe("#" * 2**21), "limit of 1 MB"),
    "nesting": (recipe("a: " + "[" * 100_000), "20 levels"),
    "aliases": (recipe(ALIASES), "20,000 values"),
    "an alias in itself": (recipe("a: &a [*a]"), "inside its own anchor"),
    "members": (
        recipe(json.dumps({"backbones": {"a": {"config": "tiny", "lengths": list(range(2000))}}})),
        "1000 members",
    ),
    "window": (recipe("backbones: {a: {config: tiny, lengths: [100000]}}"), "between 1 and 256"),
    "input size": (recipe("backbones: {a: {config: tiny, set: {input: {size: [99999, 99999]}}}}"), "4096 pixels"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
@pytest.mark.parametrize("name", PAST_LIMITS)
def test_input_past_a_limit_is_refused_under_a_memory_cap(name, data, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    write, message = PAST_LIMITS[name]
    result = subprocess.run(
        [sys.executable, "-m", "road_aar", *write(data, tmp_path / "input"), "--data", data],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False), (
        result.stderr
    )


def test_a_video_past_a_limit_is_refused(refused, trained, tmp_path, monkeypatch):
    frames = np.zeros((3, 16, 16, 3), np.uint8)
    assert "48 hours" in refused("recognize", trained, encode(tmp_path / "slow.mkv", frames, stamps=[0, 40, 2 * 10**8]))
    assert "8192 pixels" in refused("recognize", trained, encode(tmp_path / "wide.mkv", frames.repeat(520, 2)))
    monkeypatch.setattr("road_aar.data.readers.pyav.MAX_VIDEO_FRAMES", 2)
    assert "limit of 2 frames" in refused("recognize", trained, encode(tmp_path / "long.mkv", frames))


def test_batch_norm_on_one_value_is_a_one_line_error(refused, scenes, tmp_path):
    settings = ["input.size=[16,16]", "input.frames=1", "train.batch_size=1"]
    assert "error: BatchNorm got one value" in refused("train", "tiny", "--data", scenes, "--out", tmp_path, *settings)


def test_places_without_factorised_slots_are_refused(refused, scenes, tmp_path):
    for command in (["train", "tiny"], ["run", "demo"]):
        message = refused(*command, "--data", scenes, "--out", tmp_path / command[0], "head.factorised_slots=false")
        assert "head.factorised_places is part of head.factorised_slots" in message


def test_the_demo_trains_on_other_clips_than_synth_makes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("road_aar.cli.demo.synthesise", partial(synthesise, clips=(2, 1, 1)))
    monkeypatch.setattr("road_aar.cli.demo.run_recipe", lambda *_: None)
    cli("demo", "--out", tmp_path)
    cli("synth", "--out", tmp_path / "mine", "--clips", 2, 1, 1)
    demo, mine = ({path.read_bytes() for path in (tmp_path / name).rglob("*.jpg")} for name in ("data", "mine"))
    assert demo and demo.isdisjoint(mine)
