import json

import numpy as np
import pytest
import torch

import road_aar
from road_aar.models.card import read_card
from road_aar.models.saved import load_model
from road_aar.scoring.scores import read_scores
from road_aar.storage.model_locations import resolve_model_file
from tests.support import SMALL, SMALL_X3D, parity_case, weights_of


def test_classes_are_matched_by_name(cli, trained, scenes, tmp_path):
    """With nothing learned, a branch's outputs are the same classes' of the model that it starts from."""
    branch = "model.branch=[C4-C3:P+, Z2-Z1:K]"
    cli("train", trained, "--data", scenes, "--out", tmp_path / "run", branch, "train.lr=0", "model.train_blocks=0")
    old, new = load_model(resolve_model_file(trained)), load_model(resolve_model_file(tmp_path / "run"))
    new.head.token_norm, new.head.ego_norm = old.head.token_norm, old.head.ego_norm  # their statistics moved on
    frames = torch.randint(0, 256, (1, 8, 32, 96, 3), dtype=torch.uint8)
    assert new.config.classes == ("Z2-Z1:K", "C4-C3:P+")
    assert torch.equal(new(frames).activities[:, new.class_columns], old(frames).activities[:, [27, 63]])


def test_another_architecture_is_named(refused, trained, scenes, tmp_path):
    message = refused("train", "x3d_m", "--data", scenes, "--out", tmp_path / "run", f"model.init={trained}")
    assert "set model.backbone=tiny, head.width=64" in message


def test_training_on_val_marks_the_model_and_its_descendants(cli, scenes, tmp_path):
    messages = cli("train", "tiny", "--data", scenes, "--out", tmp_path / "a", *SMALL, "train.splits=[train,val]").err
    assert "20 clips" in messages
    assert "(not held out)" in messages
    cli("train", tmp_path / "a", "--data", scenes, "--out", tmp_path / "b", "input.frames=4")
    assert read_card(resolve_model_file(tmp_path / "b")).lineage.splits == ["train", "val"]
    for split, held_out in (("val", False), ("test", True)):
        cli("predict", tmp_path / "b", "--data", scenes, "--split", split, "--out", tmp_path / "s.npz")
        assert read_scores(tmp_path / "s.npz").about["held_out"] is held_out


def test_an_imported_checkpoint_fine_tunes_and_joins_an_ensemble(cli, refused, scenes, tmp_path):
    _, state = parity_case("action_slot")
    state["slot_attention.pe.grid"] = torch.zeros(1, 4, 1, 3, 6)  # a small model, for speed
    torch.save(state, tmp_path / "official.pth")
    model = tmp_path / "official.safetensors"
    cli("import-checkpoint", tmp_path / "official.pth", "--out", model, "--trained-on", "train")
    (tmp_path / "r.yaml").write_text(
        "backbones:\n  official: {saved: official.safetensors}\n"
        "  tuned: {config: official.safetensors, branches: [pedestrian_group]}\n"
    )
    cli("run", tmp_path / "r.yaml", "--data", scenes, "--out", tmp_path / "out", *SMALL_X3D)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["held_out"] is True
    parts = []
    for each in (model, tmp_path / "out/runs/tuned-pedestrian_group-4"):
        cli("predict", each, "--data", scenes, "--split", "test", "--out", tmp_path / "s.npz")
        parts.append(read_scores(tmp_path / "s.npz").values)
    expected = np.hstack([parts[0][:, :56], (parts[0][:, 56:] + parts[1]) / 2])
    assert read_scores(tmp_path / "out/scores/test.npz").values == pytest.approx(expected, abs=1e-6)

    for key in ("head.fc_actor.9.1.bias", "resnet.3.res_blocks.2.branch2.conv_a.weight"):
        torch.save({name: value for name, value in state.items() if name != key}, tmp_path / "official.pth")
        assert f"lacks {key}" in refused("import-checkpoint", tmp_path / "official.pth", "--out", model)


def test_a_saved_model_as_weights_gives_only_its_backbone(cli, trained, scenes, tmp_path):
    settings = [f"model.weights={trained}", "model.trunk=fixed", "head.kind=pooled", "train.lr=0"]
    cli("train", "tiny", "--data", scenes, "--out", tmp_path / "a", *SMALL, *settings)
    old, new = weights_of(trained), weights_of(tmp_path / "a")
    kept = [key for key in old if key.startswith("backbone.") and key.endswith("weight")]
    assert kept and all(old[key].equal(new[key]) for key in kept)
    assert not road_aar.predict(tmp_path / "a", scenes, "train").about["held_out"]
