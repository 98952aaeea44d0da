"""Accumulation, the best epoch, early stopping, the moving average and balanced sampling."""

import json
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import road_aar
from road_aar.config.base import LoopConfig
from road_aar.models.card import read_card
from road_aar.storage.files import write_bytes
from road_aar.storage.run_folder import RunFolder
from road_aar.training import loop
from road_aar.training.learner import Learner
from road_aar.training.order import BatchOrder, balanced_shares
from road_aar.training.video import validation
from tests.support import SMALL, documented_file, edit_json, folder_of, ids_of, weights_digest, weights_of

ALL = ["train.accumulate=2", "train.ema_decay=0.9", "train.balanced=true", "train.patience=2", "head.dropout=0.2"]


@pytest.fixture
def train(scenes, tmp_path):
    def words(name, *more, data=scenes):
        common = [*SMALL, "train.validate_every=1", "--precision", "fp32"]
        return ["train", "tiny", "--data", data, "--out", tmp_path / name, *common, *more]

    return words


@pytest.mark.parametrize("head", ["slots", "pooled"])
def test_parts_of_a_batch_give_the_gradients_of_the_whole(cli, train, data, tmp_path, monkeypatch, head):
    for index in range(0, 13, 2):  # so that the parts have unequal counts for the background term
        for mask in folder_of(data, "train", index).glob("mask/*/*"):
            mask.unlink()
    gradients, backward = [], Learner._backward

    def recorded(learner, batch):
        means = backward(learner, batch)
        gradients.append((means, torch.cat([each.grad.flatten() for each in learner.model.parameters()])))
        return means

    monkeypatch.setattr(Learner, "_backward", recorded)
    settings = ["train.freeze_batch_norm=true", "train.batch_size=13", "train.epochs=1", f"head.kind={head}"]
    settings += ["loss.extra.focal=1", "--plugin", documented_file("more_parts.py", tmp_path)]
    for parts in (1, 3, 50):
        cli(*train(f"in{parts}", *settings, f"train.accumulate={parts}", data=data))
    (whole_means, whole), *split = gradients
    assert len(split) == 2
    for means, gradient in split:
        assert means.tolist() == pytest.approx(whole_means.tolist(), rel=1e-5)
        assert (gradient - whole).norm() < 1e-5 * whole.norm()


def test_the_best_model_gives_the_best_logged_map_and_is_not_held_out(cli, refused, train, scenes, tmp_path):
    cli(*train("a", "train.epochs=5", "train.keep_every=9", "train.ema_decay=0.5"))
    run = RunFolder(tmp_path / "a")

    def scored(model, split="val"):
        return road_aar.predict(model, scenes, split, windows="middle", precision="fp32")

    best = road_aar.evaluate(scored(run.best_file), scenes, "val")
    assert best["mAP"] == pytest.approx(max(row["val_mAP"] for row in run.history()))
    assert not best["held_out"]
    assert scored(run.path).about["held_out"] and scored(run.best_file, "test").about["held_out"]
    cli("train", run.best_file, "--data", scenes, "--out", tmp_path / "tuned", "train.epochs=1")
    assert not scored(tmp_path / "tuned").about["held_out"]


def test_training_stops_when_the_best_epoch_lies_back_and_stays_stopped(cli, train, tmp_path, monkeypatch):
    maps = iter([0.1, 0.3, 0.2, 0.4, 0.4, 0.35, 0.9])
    monkeypatch.setattr(validation, "mean_average_precision", lambda *_: next(maps))
    words = train("a", "train.epochs=20", "train.patience=2", "train.keep_every=50")
    assert "at epoch 4" in cli(*words).out
    run = RunFolder(tmp_path / "a")
    assert (len(run.history()), run.kept_epochs(), read_card(run.best_file).epoch) == (6, [6], 4)
    assert read_card(run.model_file(6)).lineage.chosen_on_val
    assert "trained already" in cli(*words).err


def test_patience_needs_a_val_split_and_no_recipe(refused, train, data, tmp_path):
    assert "names its epochs" in refused("run", "demo", "--data", data, "--out", tmp_path / "o", "train.patience=1")
    for file in data.glob("taco_val_*"):
        file.unlink()
    assert "needs a val split" in refused(*train("a", "train.patience=1", data=data))


def test_all_controls_resume_exactly_after_a_kill_at_any_write(cli, train, tmp_path, monkeypatch):
    settings = [*ALL, "train.epochs=6", "train.lr=0.03"]
    cli(*train("whole", *settings))
    writes = []

    def dying(path, *arguments, **options):
        """The process dies at the first try of each write, and at that of each step's state."""
        state = RunFolder(tmp_path / "killed")
        moment = path.name, len(state.history()), len(writes) % 2 if path == state.state_file else 0
        if moment not in writes and len(writes) < 14:
            writes.append(moment)
            sys.exit()
        write_bytes(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SAVE_SECONDS", 0)
        for module in ("models.saved", "storage.run_folder", "training.state"):
            patch.setattr(f"road_aar.{module}.write_bytes", dying)
        while True:
            try:
                cli(*train("killed", *settings))
                break
            except SystemExit:
                pass
    assert {"best.safetensors", "metrics.jsonl", "state.pt"} <= {name for name, *_ in writes}
    whole, killed = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "killed")
    assert killed.history() == whole.history()
    assert weights_digest(killed.path) == weights_digest(whole.path)
    assert weights_digest(killed.best_file) == weights_digest(whole.best_file)


def test_the_saved_weights_are_the_moving_average_and_training_is_unchanged(cli, train, tmp_path, monkeypatch):
    seen, learn = [], Learner.learn

    def recorded(learner, batch):
        seen.extend([] if seen else [learner.model.head.bias.detach().clone()])
        learn(learner, batch)
        seen.append(learner.model.head.bias.detach().clone())

    cli(*train("plain"))
    monkeypatch.setattr(Learner, "learn", recorded)
    cli(*train("averaged", "train.ema_decay=0.3"))
    assert torch.equal(seen[-1], weights_of(tmp_path / "plain")["head.bias"])
    expected = seen[0]
    for step, value in enumerate(seen[1:]):
        decay = min(0.3, (1 + step) / (10 + step))
        expected = decay * expected + (1 - decay) * value
    assert weights_of(tmp_path / "averaged")["head.bias"] == pytest.approx(expected, abs=1e-6)
    assert not torch.allclose(expected, seen[-1], atol=1e-5)


def test_the_best_model_follows_new_val_labels(cli, train, data, tmp_path):
    words = train("a", "train.epochs=4", data=data)
    cli(*words)
    first, *others = ids_of(data, "val")
    edit_json(data / "taco_val_label.json", lambda table: table.update(zip(others, [table[first]] * 3, strict=False)))
    cli(*words)
    scores = road_aar.predict(tmp_path / "a/best.safetensors", data, "val", windows="middle", precision="fp32")
    logged = [json.loads(line)["val_mAP"] for line in (tmp_path / "a/metrics.jsonl").read_text().splitlines()]
    assert road_aar.evaluate(scores, data, "val")["mAP"] == pytest.approx(max(logged))


def test_balanced_sampling_draws_each_class_equally_and_augments_repeats_apart():
    classes = np.repeat([0, 1, 2], [180, 15, 5])
    order = BatchOrder(
        list(map(str, classes)), LoopConfig(batch_size=200), balanced_shares(np.eye(3, dtype=bool)[classes, :2])
    )
    drawn = np.concatenate([order.indices(epoch) for epoch in range(30)])
    assert np.bincount(classes[drawn]) / len(drawn) == pytest.approx([1 / 3] * 3, abs=0.02)
    assert len(set(order.rank_draws(0))) == 200 > len(set(order.rank_indices(0)))


@given(arrays(bool, st.tuples(st.integers(1, 20), st.integers(1, 6))))
def test_every_clip_can_be_drawn_and_every_class_gets_its_share(labels):
    shares = balanced_shares(labels)
    assert shares.sum() == pytest.approx(1) and shares.min() > 0
    assert ((shares @ labels)[labels.any(0)] >= 1 / (labels.shape[1] + 1) - 1e-9).all()
