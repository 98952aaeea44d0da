"""Several processes on this machine's loopback, with clip counts that do not divide by two."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from road_aar.config.loading import load_config
from road_aar.scoring.scores import read_scores
from road_aar.training.order import BatchOrder
from tests.support import SMALL, documented_file, folder_of, frames_of, ids_of, weights_digest

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def launch(*words, processes=2, status=0):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *(launcher if processes > 1 else []), "-m", "road_aar", *map(str, words)]
    result = subprocess.run(command, env=ONE_THREAD, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr
    return result


def test_two_processes_train_and_resume(scenes, tmp_path):
    settings = [*SMALL, "train.batch_size=3", "train.schedule=constant", "head.dropout=0.3"]
    whole = launch("train", "tiny", "--data", scenes, "--out", tmp_path / "whole", *settings)
    assert whole.stderr.count("epoch 2/2") == whole.stdout.count("Wrote") == 1
    launch("train", "tiny", "--data", scenes, "--out", tmp_path / "parts", *settings, "train.epochs=1")
    resumed = launch("train", "tiny", "--data", scenes, "--out", tmp_path / "parts", *settings)
    assert "at step 5" in resumed.stderr  # 13 clips in global batches of 3
    assert weights_digest(tmp_path / "parts") == weights_digest(tmp_path / "whole")


def test_two_processes_sweep_a_plugin_in_parts_as_one_does_whole(cli, scenes, tmp_path):
    words = [
        "sweep",
        "tiny",
        "--data",
        scenes,
        "--plugin",
        documented_file("my_head.py", tmp_path),
        "--seeds",
        1,
        *SMALL,
    ]
    words += ["head.kind=attentive", "train.batch_size=5", "train.freeze_batch_norm=true", "train.balanced=true"]
    words += ["train.ema_decay=0.5", "train.muon=false", "--precision", "fp32"]
    launch(*words, "--out", tmp_path / "two", "train.accumulate=2")
    cli(*words, "--out", tmp_path / "one")
    one, two = (read_scores(next(tmp_path.glob(f"{name}/runs/*/scores/*.npz"))) for name in ("one", "two"))
    assert two.values == pytest.approx(one.values, abs=1e-3)


def test_two_processes_predict_what_one_does(trained, tmp_path, cli):
    cli("synth", "--out", tmp_path / "data", "--clips", 1, 1, 67, "--frames", 9, "--size", 32, 96)  # three blocks
    where = ["--data", tmp_path / "data", "--split", "test"]
    for processes in (1, 2):
        launch("predict", trained, *where, "--out", tmp_path / f"{processes}.npz", processes=processes)
    one, two = (read_scores(tmp_path / f"{processes}.npz") for processes in (1, 2))
    assert one.ids == two.ids
    assert len(np.unique(two.values, axis=0)) == 67
    assert np.array_equal(one.values, two.values)

    damaged = frames_of(tmp_path / "data", "test", 40)[2]  # in the second process's block
    damaged.write_bytes(b"")
    assert (
        launch("predict", trained, *where, "--out", tmp_path / "3.npz", status=1).stderr.count(f"error: {damaged}") == 1
    )


def test_two_processes_run_a_recipe(cli, scenes, tmp_path):
    launch("run", "demo", "--data", scenes, "--out", tmp_path, *SMALL, "tiny.lengths=[8]")
    for cache in tmp_path.glob("runs/*/scores"):
        shutil.rmtree(cache)
    where = ["--data", scenes, "--split", "val"]
    cli(
        "ensemble", "demo", "--runs", tmp_path / "runs", *where, "--out", tmp_path / "s.npz", *SMALL, "tiny.lengths=[8]"
    )
    assert read_scores(tmp_path / "scores/val.npz").values == pytest.approx(
        read_scores(tmp_path / "s.npz").values, abs=1e-3
    )
    again = json.loads(cli("evaluate", tmp_path / "scores/val.npz", *where, "--json").out)
    assert json.loads((tmp_path / "metrics.json").read_text())["mAP"] == again["mAP"]


def test_members_trained_as_separate_jobs_give_the_same_scores(cli, refused, finished, scenes, tmp_path):
    words = ["run", "demo", "--data", scenes, "--out", tmp_path, *SMALL]
    assert "--member tiny-standard-8" in refused(*words, "--member", 3)
    assert "numbered 0 to 9" in refused(*words, "--member", 10)
    for member in (0, 3, "tiny-*-9", "tiny-*-8"):
        cli(*words, "--member", member)
    assert not (tmp_path / "submission.zip").exists()
    assert "Training" not in cli(*words).err
    assert np.array_equal(*(read_scores(out / "scores/test.npz").values for out in (tmp_path, finished)))


def test_two_processes_print_each_recognised_row_once(cli, trained, scenes):
    words = [
        "recognize",
        trained,
        *(folder_of(scenes, "val", n) for n in range(3)),
        "--find",
        "Z1-Z2:C",
        "--threshold",
        0,
        "--csv",
    ]
    together, alone = (
        [line.split(",")[0] for line in text.splitlines()] for text in (launch(*words).stdout, cli(*words).out)
    )
    assert len(alone) == 4 and sorted(together) == sorted(alone)


def test_a_damaged_frame_that_the_second_process_meets_in_training_is_named(data, tmp_path):
    second = BatchOrder(ids_of(data, "train"), load_config("tiny", SMALL).train).indices(0)[1]
    for frame in frames_of(data, "train", second)[1:]:
        frame.write_bytes(b"\xff\xd8\xff damaged inside \xff\xd9")  # the quick check sees only both ends
    result = launch("train", "tiny", "--data", data, "--out", tmp_path / "run", *SMALL, status=1)
    assert f"error: {folder_of(data, 'train', second)}" in result.stderr
