import errno
import json
import os
import shutil
import signal
import sys
from contextlib import nullcontext

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from road_aar.config.loading import load_config
from road_aar.data.datasets.taco import TacoDataset
from road_aar.storage.run_folder import RunFolder
from road_aar.training import loop
from road_aar.training.learner import Learner
from road_aar.training.state import read_state
from road_aar.training.video.jobs import Job
from road_aar.training.video.train import train as train_jobs
from tests.support import SMALL, edit_json, folder_of, frames_of, ids_of, weights_digest

# Dropout, and augmentation that ends part of the way through, are what a resume could get wrong.
FOUR = ["train.epochs=4", "augment.epochs=3", "head.dropout=0.3", "train.schedule=constant"]


@pytest.fixture
def train(scenes, tmp_path):
    return lambda name, *more, data=scenes: ["train", "tiny", "--data", data, "--out", tmp_path / name, *SMALL, *more]


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_run_folder_has_its_record(trained):
    assert RunFolder(trained).kept_epochs() == [1, 2]
    assert load_config(str(trained / "config.yaml")) == load_config("tiny", SMALL)
    assert "torch" in json.loads((trained / "run.json").read_text())["versions"]
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == pytest.approx([row["loss"] for row in history(trained)])


def test_validation_map_is_that_of_predict_and_evaluate(cli, trained, scenes, tmp_path):
    where = ["--data", scenes, "--split", "val"]
    cli("predict", trained, *where, "--windows", "middle", "--out", tmp_path / "s.npz")
    found = json.loads(cli("evaluate", tmp_path / "s.npz", *where, "--json").out)
    assert found["mAP"] == pytest.approx(history(trained)[-1]["val_mAP"])
    assert found["classes_without_positives"]


def test_the_model_can_learn_its_training_clips(cli, train, scenes, tmp_path):
    cli(*train("a", "train.epochs=60", "augment.epochs=0", "train.validate_every=60", "train.keep_every=60"))
    where = ["--data", scenes, "--split", "train"]
    assert "Not held out" in cli("predict", tmp_path / "a", *where, "--out", tmp_path / "s.npz").out
    found = json.loads(cli("evaluate", tmp_path / "s.npz", *where, "--json").out)
    assert found["mAP"] > 0.8
    assert found["held_out"] is False


def test_two_and_two_epochs_are_four(cli, train, tmp_path):
    cli(*train("whole", *FOUR))
    cli(*train("parts", *FOUR, "train.epochs=2"))
    assert "Resuming" in cli(*train("parts", *FOUR)).err
    assert weights_digest(tmp_path / "parts") == weights_digest(tmp_path / "whole")
    assert history(tmp_path / "parts") == history(tmp_path / "whole")
    cli(*train("other", *FOUR, "train.seed=1"))
    assert weights_digest(tmp_path / "other") != weights_digest(tmp_path / "whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("step", [2, 3])  # an epoch's last step, and one in the middle
def test_a_signal_saves_the_step_in_hand(cli, train, trained, tmp_path, monkeypatch, number, step):
    learn = Learner.learn

    def signalled(self, batch):
        if batch.step == step:
            signal.raise_signal(number)
        learn(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", signalled)
        cli(*train("parts"), status=130)
    assert f"at step {step + 2}" in cli(*train("parts")).err
    assert weights_digest(tmp_path / "parts") == weights_digest(trained)
    assert history(tmp_path / "parts") == history(trained)


@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_the_state_before_stands_in_for_a_damaged_one(cli, refused, train, trained, tmp_path, monkeypatch, damage):
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SAVE_SECONDS", 0)
        learn = Learner.learn
        patch.setattr(Learner, "learn", lambda self, batch: learn(self, batch) if batch.step < 5 else sys.exit())
        with pytest.raises(SystemExit):
            cli(*train("a"))
    state = tmp_path / "a/state.pt"
    content = state.read_bytes()
    middle = len(content) // 2
    state.write_bytes(content[:middle] + (b"" if damage == "cut" else b"\1" * 999 + content[middle + 999 :]))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert "resumes from state-before.pt" in cli(*train("a")).err
    assert weights_digest(tmp_path / "a") == weights_digest(trained)
    (tmp_path / "b/state-before.pt").write_bytes(b"")
    assert "state.pt is damaged" in refused(*train("b"))


def test_a_last_model_that_is_deleted_is_written_again(cli, train, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "a")
    RunFolder(run).model_file(2).unlink()
    cli(*train("a"))
    assert weights_digest(run) == weights_digest(trained)


def test_float16_scales_its_loss_and_resumes_with_that_scale(cli, train, tmp_path, monkeypatch):
    """The path of older GPUs. Only the forward pass stays in float32, since many CPUs take minutes for it."""
    monkeypatch.setattr("road_aar.runtime.devices.choose_precision", lambda *_: "fp16")
    monkeypatch.setattr("road_aar.runtime.devices.autocast", lambda *_: nullcontext())
    for name, epochs in (("whole", 2), ("parts", 1), ("parts", 2)):
        cli(*train(name, "train.schedule=constant", f"train.epochs={epochs}"))
    assert weights_digest(tmp_path / "parts") == weights_digest(tmp_path / "whole")
    scaler = read_state(RunFolder(tmp_path / "parts"))["scaler"]
    assert (scaler["scale"], scaler["_growth_tracker"]) == (2**16, 6)
    assert history(tmp_path / "whole")[1]["loss"] < history(tmp_path / "whole")[0]["loss"]


def test_workers_do_not_change_the_weights(cli, train, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("road_aar.runtime.resources.cores", lambda: 16)
    cli(*train("a"))
    assert weights_digest(tmp_path / "a") == weights_digest(trained)


def test_branches_learn_together_what_they_learn_alone(scenes, trained, tmp_path):
    def job(folder, branch, epochs):
        settings = [
            *SMALL,
            f"model.init={trained}",
            f"model.branch={branch}",
            f"train.epochs={epochs}",
            "head.dropout=0.3",
        ]
        return Job(load_config("tiny", settings), RunFolder(tmp_path / folder / branch))

    branches = {"vehicle_group": 1, "pedestrian_single": 2}
    train_jobs([job("together", *branch) for branch in branches.items()], TacoDataset(scenes))
    for branch, epochs in branches.items():
        train_jobs([job("alone", branch, epochs)], TacoDataset(scenes))
        assert weights_digest(tmp_path / "alone" / branch) == weights_digest(tmp_path / "together" / branch)


def test_another_config_other_labels_or_a_second_process_are_refused(refused, train, trained, data, tmp_path):
    run = shutil.copytree(trained, tmp_path / "a")
    before = contents(run)
    assert "train.lr was 0.004 and is now 0.1" in refused(*train("a", "train.lr=0.1"))
    assert "train.epochs was 2 and is now 3" in refused(*train("a", "train.epochs=3"))  # the schedule would change
    edit_json(data / "taco_train_label.json", lambda labels: next(iter(labels.values())).update(agents=[1] * 64))
    assert "labels changed" in refused(*train("a", data=data))
    assert contents(run) == before
    with RunFolder(tmp_path / "b").locked():
        assert "Another process" in refused(*train("b"))
    assert "not a run folder" in refused(*train("data"))


def test_a_folder_that_cannot_be_written_fails_before_training(refused, train, tmp_path):
    (tmp_path / "file").touch()
    message = refused(*train("file/run"))
    assert "Cannot write in" in message
    assert "Training" not in message


def test_a_full_disk_leaves_the_last_checkpoint(cli, refused, train, tmp_path, monkeypatch):
    cli(*train("a", *FOUR, "train.epochs=2"))
    state = (tmp_path / "a" / "state.pt").read_bytes()

    def full(descriptor):
        if os.fstat(descriptor).st_size > len(state) * 0.8:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "state.pt: No space left" in refused(*train("a", *FOUR))
    assert (tmp_path / "a" / "state.pt").read_bytes() == state
    assert not list((tmp_path / "a").glob("*.partial"))
    cli(*train("a", *FOUR))


def test_a_loss_that_turns_nan_names_its_step_and_clips(cli, refused, train, tmp_path, monkeypatch):
    cli(*train("a", *FOUR, "train.epochs=1"))
    state = (tmp_path / "a" / "state.pt").read_bytes()
    monkeypatch.setattr("road_aar.training.learner.learning_rate", lambda *_: 1e30)
    message = refused(*train("a", *FOUR))
    assert "NaN or infinite at step 5 (epoch 2), on clips synthetic_0/train_0/" in message
    assert (tmp_path / "a" / "state.pt").read_bytes() == state


def test_short_clips_and_missing_masks_train(cli, train, data, tmp_path):
    shutil.rmtree(folder_of(data, "train", 0) / "mask")
    next((folder_of(data, "train", 1) / "mask/background").iterdir()).unlink()
    for frame in frames_of(data, "train", 2)[3:]:
        frame.unlink()
    messages = cli(*train("a", data=data)).err
    assert "13 clips" in messages
    assert "2 clips lack masks, 1 of them for all frames" in messages


def test_a_missing_training_clip_stops_it_unless_skipped(cli, refused, train, data):
    shutil.rmtree(folder_of(data, "train", 2))
    message = refused(*train("a", data=data))
    assert ids_of(data, "train")[2] in message
    assert "--skip-missing" in message
    assert "12 clips" in cli(*train("a", "--skip-missing", data=data)).err


def test_training_needs_only_the_train_split(cli, train, data, tmp_path):
    for name in ("val_data", "val_label", "test_data"):
        (data / f"taco_{name}.json").unlink()
    cli(*train("a", data=data))
    assert "val_mAP" not in history(tmp_path / "a")[-1]
