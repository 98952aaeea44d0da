"""Content, and never a path or a name, decides what resumes, what is stale and what is held out."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import road_aar
from road_aar.models.card import read_card
from road_aar.models.weight_files import read_checkpoint
from road_aar.scoring.scores import read_scores
from road_aar.storage.fingerprints import file_fingerprint
from road_aar.storage.model_locations import resolve_model_file
from road_aar.storage.run_folder import RunFolder
from tests.support import SMALL, SMALL_X3D, edit_json, encode, folder_of, frames_of, ids_of, moving


def videos(folder, absolute=False, **seeds):
    """A CSV of videos named like `train_a`, each with the content that its seed gives."""
    rows = ["path,split,activities"]
    for name, seed in seeds.items():
        path = encode(folder / f"{name}.mp4", moving(8, seed))
        rows.append(f"{path if absolute else path.name},{name.partition('_')[0]},{'Z1-Z2:C' * (seed % 2)}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def test_changed_frames_or_masks_are_named_and_a_copy_resumes(cli, refused, trained, data, tmp_path):
    words = ["train", "tiny", "--data", data, "--out", shutil.copytree(trained, tmp_path / "run"), *SMALL]
    for path in data.rglob("*.jpg"):
        os.utime(path, (0, 0))
    assert "trained already" in cli(*words).err
    shutil.copy(frames_of(data, "val")[0], frames_of(data, "train", 4)[3])
    shutil.rmtree(folder_of(data, "train", 2) / "mask")
    message, ids = refused(*words), ids_of(data, "train")
    assert f"the training frames changed ({ids[4]})" in message and f"the training masks changed ({ids[2]})" in message


def test_another_dataset_with_the_same_ids_is_another_dataset(cli, refused, finished, scenes, tmp_path):
    cli("synth", "--out", tmp_path / "other", "--splits", scenes, "--size", 32, 96, "--seed", 9)
    out = shutil.copytree(finished, tmp_path / "out")
    assert "training frames changed" in refused("run", "demo", "--data", tmp_path / "other", "--out", out, *SMALL)
    assert road_aar.predict(out / "runs/tiny-standard-8", tmp_path / "other", "train").about["held_out"]


def test_a_weights_file_may_move_or_go_but_not_change(cli, refused, scenes, kinetics_file, tmp_path):
    words = [
        "train",
        "x3d_m",
        "--data",
        scenes,
        "--out",
        tmp_path / "run",
        *SMALL_X3D,
        "input.frames=2",
        "input.upsample=1",
    ]
    moved = shutil.copy(kinetics_file, tmp_path / "moved.pyth")
    cli(*words, f"model.weights={kinetics_file}")
    assert "Resuming" in cli(*words, f"model.weights={moved}", "train.epochs=2").err
    content = torch.load(moved)
    torch.save(content | {"model_state": {name: 2 * each for name, each in content["model_state"].items()}}, moved)
    assert "the file in model.weights changed" in refused(*words, f"model.weights={moved}", "train.epochs=2")
    moved.unlink()
    assert "Resuming" in cli(*words, f"model.weights={moved}", "train.epochs=3").err


def test_a_finished_run_is_not_validated_again_while_another_process_has_it(refused, trained, data, tmp_path):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    before = run.history()
    edit_json(data / "taco_val_data.json", list.pop)
    with run.locked():
        assert "Another process" in refused("train", "tiny", "--data", data, "--out", run.path, *SMALL)
    assert run.history() == before


def test_changed_val_labels_give_what_a_fresh_run_gives(cli, finished, data, tmp_path):
    edit_json(
        data / "taco_val_label.json", lambda labels: labels.update(zip(labels, [*labels.values()][::-1], strict=True))
    )
    old, new = shutil.copytree(finished, tmp_path / "old"), tmp_path / "new"
    for out in (old, new):
        cli("run", "demo", "--data", data, "--out", out, *SMALL, "tiny.lengths=[8]", "tiny.branches=[standard]")
    assert (old / "metrics.json").read_text() == (new / "metrics.json").read_text()
    runs = [out / "runs/tiny-standard-8" for out in (old, new, finished)]
    assert RunFolder(runs[0]).history() == RunFolder(runs[1]).history() != RunFolder(runs[2]).history()
    assert read_card(resolve_model_file(runs[0])).thresholds == read_card(resolve_model_file(runs[1])).thresholds


def test_held_out_goes_by_content_and_a_shared_model_holds_no_path(cli, trained, tmp_path):
    mine = videos(tmp_path / "secret", absolute=True, train_a=1, train_b=2, val_c=3)
    model = road_aar.train(trained, mine, tmp_path / "run", [f"cache.folder={tmp_path / 'secret'}"])
    with safe_open(model, "numpy") as stream:
        assert (
            str(tmp_path.parent) not in json.dumps(stream.metadata()) and "train_a" not in stream.metadata()["lineage"]
        )
    copied, namesake = videos(tmp_path / "copied", val_x=1, val_y=5), videos(tmp_path / "namesake", train_a=7)
    assert not road_aar.predict(model, copied, "val").about["held_out"]
    assert road_aar.predict(model, namesake, "train").about["held_out"]
    moved = videos(tmp_path / "elsewhere", absolute=True, train_a=1, train_b=2, val_c=3)
    assert "trained already" in cli("train", trained, "--data", moved, "--out", tmp_path / "run").err


def test_a_fit_is_remembered_when_a_clip_is_dropped(cli, finished, data, tmp_path, monkeypatch):
    monkeypatch.setattr("road_aar.ensemble.fitting.FOLDS", 3)
    where = ["--runs", shutil.copytree(finished / "runs", tmp_path / "runs"), "--data", data]
    cli("fit", "demo", *where, "--budget", 0.5, "--out", tmp_path / "fit.yaml", *SMALL)
    edit_json(data / "taco_val_data.json", list.pop)
    assert (
        "Not held out"
        in cli("ensemble", tmp_path / "fit.yaml", *where, "--split", "val", "--out", tmp_path / "s.npz").out
    )


def test_a_project_folder_or_only_its_results_may_move(cli, trained, scenes, tmp_path):
    shutil.copytree(trained, tmp_path / "project/base")
    (tmp_path / "project/r.yaml").write_text("backbones: {old: {saved: base}, tuned: {config: base}}")
    cli("run", tmp_path / "project/r.yaml", "--data", scenes, "--out", tmp_path / "project/out")
    out = (tmp_path / "project").rename(tmp_path / "moved") / "out"
    assert str(tmp_path) not in (out / "fused.yaml").read_text()
    assert "Training" not in cli("run", out / "fused.yaml", "--data", scenes, "--out", out).err
    out = out.rename(tmp_path / "alone")
    shutil.rmtree(tmp_path / "moved")
    scores = road_aar.load(out).score(folder_of(scenes, "val")).timeline[0]
    assert scores == pytest.approx(read_scores(out / "scores/val.npz").values[0], abs=0.02)


@given(st.integers(0, 2**32), st.integers(1, 3000))
def test_any_change_to_a_small_file_changes_its_fingerprint(tmp_path_factory, seed, size):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "fingerprinted"
    content = bytearray(rng.bytes(size))
    path.write_bytes(content)
    before = file_fingerprint(path)
    content[rng.integers(size)] ^= 1
    path.write_bytes(content)
    assert file_fingerprint(path) != before


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda state: {f"_orig_mod.{name}": tensor for name, tensor in state.items()},
        lambda state: {"state_dict": {f"module._orig_mod.{name}": tensor for name, tensor in state.items()}},
        lambda state: {"model_state_dict": state, "model": "x3d_m", "epoch": 3},
        lambda state: {
            "model": state,
            "best": np.float64(0.7),
            "step": np.int64(3),
            "per_class": np.ones(3, np.float32),
        },
    ],
)
def test_weights_load_as_training_scripts_save_them(tmp_path, wrapped):
    torch.save(wrapped({"blocks.0.weight": torch.arange(3.0)}), tmp_path / "w.pth")
    assert {name: each.tolist() for name, each in read_checkpoint(tmp_path / "w.pth").items()} == {
        "blocks.0.weight": [0, 1, 2]
    }
