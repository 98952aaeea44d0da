import json
import pickle
import re
import shutil
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import torch

from road_aar.config.loading import load_config
from road_aar.ensemble.fusion import fusion_tree
from road_aar.ensemble.recipe import load_recipe
from road_aar.models import backbones
from road_aar.scoring.scores import read_scores
from tests.support import REPOSITORY, SMALL, folder_of, ids_of
from tools.generated import transformer_state


def submission(out):
    with zipfile.ZipFile(out / "submission.zip") as archive:
        return pickle.loads(archive.read("prediction_results.pkl"))


def test_run_leaves_what_it_promises(cli, finished, scenes):
    assert len(list((finished / "runs").iterdir())) == 10
    assert list(submission(finished)) == read_scores(finished / "scores/test.npz").ids == ids_of(scenes, "test")
    metrics = json.loads((finished / "metrics.json").read_text())
    again = json.loads(cli("evaluate", finished / "scores/val.npz", "--data", scenes, "--split", "val", "--json").out)
    assert (metrics["mAP"], metrics["synthetic"], metrics["held_out"]) == (again["mAP"], True, True)


def test_a_second_run_repeats_no_work_even_after_a_move(cli, finished, scenes, tmp_path):
    out = shutil.copytree(finished, tmp_path / "moved")
    outcome = cli("run", "demo", "--data", scenes, "--out", out, *SMALL)
    assert "Training" not in outcome.err
    assert "test: 10 of 10 models are cached" in outcome.err
    assert "Best single model" in outcome.out
    assert "0 of 10 models to train" in cli("run", "demo", "--data", scenes, "--out", out, *SMALL, "--dry-run").out


def test_the_folder_of_a_run_needs_neither_its_recipe_nor_its_config(cli, trained, scenes, tmp_path):
    shutil.copy(trained / "config.yaml", tmp_path / "mine.yaml")
    (tmp_path / "recipe.yaml").write_text("backbones: {own: {config: mine.yaml}}")
    cli("run", tmp_path / "recipe.yaml", "--data", scenes, "--out", tmp_path / "out", "train.epochs=1")
    for name in ("mine.yaml", "recipe.yaml"):
        (tmp_path / name).unlink()
    out = (tmp_path / "out").rename(tmp_path / "moved")
    assert "Training" not in cli("run", out / "fused.yaml", "--data", scenes, "--out", out).err
    (found,) = json.loads(cli("recognize", out, folder_of(scenes, "val"), "--json").out)
    assert list(found["scores"].values()) == pytest.approx(read_scores(out / "scores/val.npz").values[0], abs=0.02)


def test_a_dry_run_on_a_cpu_times_smaller_windows(cli, scenes, kinetics_file, tmp_path, monkeypatch):
    pixels = []
    monkeypatch.setattr("road_aar.runtime.devices.release_memory_if_tight", pixels.append)
    (tmp_path / "one.yaml").write_text("backbones: {x3d: {config: x3d_m, lengths: [64]}}")
    settings = ["--dry-run", f"model.weights={kinetics_file}"]
    text = cli("run", tmp_path / "one.yaml", "--data", scenes, "--out", tmp_path / "out", *settings).out
    assert "64x512x1536" in text and "\nAbout" in text
    assert 0 < max(pixels) < 64 * 512 * 1536 / 20


def test_a_dry_run_lists_the_work_and_writes_nothing(cli, scenes, tmp_path):
    text = cli("run", "demo", "--data", scenes, "--out", tmp_path / "out", "--dry-run", "tiny.lengths=[8]", *SMALL).out
    assert "tiny-pedestrian_group-8" in text
    assert f"test: {5 * 5 * 4} of {5 * 5 * 4} forward passes" in text  # models, clips, windows
    assert re.search(r"tiny-vehicle_single-8 and 3 more +[\d.]+ s +[\d.]+ s +[\d.]+ +0.0\nAbout", text)
    assert not (tmp_path / "out").exists()


def test_a_dry_run_says_when_the_work_would_not_fit_in_memory(cli, scenes, kinetics_file, tmp_path, monkeypatch):
    monkeypatch.setattr("road_aar.runtime.devices.memory_bytes", lambda device: 1e6)
    settings = ["--dry-run", f"model.weights={kinetics_file}", "x3d.branches=[standard]", "input.size=[32,96]"]
    text = cli("run", "quick", "--data", scenes, "--out", tmp_path / "out", *settings).out
    assert "and this device has 0 GB. Split each batch" in text


def test_an_uncovered_class_is_refused_before_training(refused, scenes, tmp_path):
    message = refused(
        "run", "paper", "--data", scenes, "--out", tmp_path / "out", "weights={'*/standard': 0, '*/vehicle_group': 0}"
    )
    assert "no member covers Z1-Z2:C+" in message
    assert not (tmp_path / "out").exists()


def test_missing_test_clips_are_named_first_and_get_the_training_frequency(cli, refused, finished, data, tmp_path):
    lost = ids_of(data, "test")[1]
    shutil.rmtree(folder_of(data, "test", 1))
    assert lost in refused("run", "demo", "--data", data, "--out", tmp_path / "new", *SMALL)
    assert not (tmp_path / "new/runs").exists()
    out = shutil.copytree(finished, tmp_path / "out")
    assert "training frequency" in cli("run", "demo", "--data", data, "--out", out, *SMALL, "--skip-missing").err
    labels = json.loads((data / "taco_train_label.json").read_text()).values()
    assert list(submission(out)) == ids_of(data, "test")
    assert submission(out)[lost][0] == pytest.approx(np.mean([label["agents"] for label in labels], 0))


def test_a_killed_run_goes_on_to_the_same_scores(cli, finished, scenes, tmp_path):
    words = ["run", "demo", "--data", str(scenes), "--out", str(tmp_path), *SMALL]
    for moment in ("tiny-standard-8", "tiny-vehicle_group-8"):
        with subprocess.Popen([sys.executable, "-m", "road_aar", *words], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (tmp_path / "runs" / moment / "state.pt").exists():
                time.sleep(0.002)
            process.kill()
        assert not (tmp_path / "submission.zip").exists()
    assert "tiny-standard-8 is trained already" in cli(*words).err
    assert np.array_equal(*(read_scores(out / "scores/test.npz").values for out in (tmp_path, finished)))


def test_the_whole_paper_recipe_runs_when_shrunk_by_overrides(cli, kinetics_file, default_kernels, tmp_path):
    recipe = load_recipe("paper")
    assert [member.config.input.shape for member in recipe.members[::5]] == [
        (16, 512, 1536), (32, 512, 1536), (64, 512, 1536), (16, 256, 768)
    ]  # fmt: skip
    assert [member.epochs for member in recipe.members] == [[60, 70, 80, 90, 100]] * 20

    cli("synth", "--out", tmp_path / "data", "--clips", 2, 2, 1, "--frames", 4, "--size", 16, 48)
    torch.save(transformer_state("internvideo_b"), tmp_path / "vit.pth")
    weights = [f"x3d.model.weights={kinetics_file}", f"internvideo.model.weights={tmp_path / 'vit.pth'}"]
    small = ["input.size=[16,48]", "train.epochs=1", "model.train_blocks=1"]
    cli("run", "paper", "--data", tmp_path / "data", "--out", tmp_path / "out", *weights, *small)
    assert len(read_scores(tmp_path / "out/scores/test.npz").about["members"]) == 20
    assert list(submission(tmp_path / "out")) == ids_of(tmp_path / "data", "test")
    assert len(list(tmp_path.glob("out/runs/trunk-*"))) == 3


@pytest.mark.parametrize(
    "path",
    [*sorted(REPOSITORY.glob("configs/*.yaml")), *sorted(REPOSITORY.glob("ensembles/*.yaml"))],
    ids=lambda path: path.stem,
)
def test_every_built_in_file_loads_by_its_name(path):
    if path.parent.name == "ensembles":
        assert fusion_tree(load_recipe(path.stem)).member_epochs()
    else:
        backbone = load_config(path.stem).model.backbone
        assert backbone in backbones.registry.parts("backbone") or backbone.startswith("timm:")
