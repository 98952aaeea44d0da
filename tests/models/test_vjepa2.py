import json
import shutil

import pytest
import torch
from transformers import VJEPA2ForVideoClassification, VJEPA2Model

from road_aar.config.hub_backbones import read_architecture
from road_aar.errors import UserError
from road_aar.models.backbones import build_backbone
from road_aar.scoring.scores import read_scores
from tests.support import SMALL


def loaded(name, shape):
    backbone = build_backbone(name, shape, read_architecture(name) if name.startswith("hf:") else None).eval()
    backbone.load_published(backbone.published_weights())
    return backbone


def video(*shape):
    return torch.randn(1, 3, *shape, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_a_square_clip_gives_transformers_features(small_vjepa2):
    clip = video(4, 96, 96)
    expected = VJEPA2Model.from_pretrained(small_vjepa2).get_vision_features(clip.transpose(1, 2))
    torch.testing.assert_close(loaded(f"hf:{small_vjepa2}", (4, 96, 96)).stages(clip), expected, atol=1e-4, rtol=0)


@pytest.mark.downloads
@torch.no_grad()
def test_the_real_weights_give_transformers_features():
    try:
        backbone = loaded("vjepa2_l", (2, 256, 256))
    except UserError as error:
        pytest.skip(str(error))
    clip = video(2, 256, 256)
    expected = VJEPA2Model.from_pretrained(backbone.checkpoint).get_vision_features(clip.transpose(1, 2))
    torch.testing.assert_close(backbone.stages(clip), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("rows", "columns"), [(2, 6), (5, 3)])
@torch.no_grad()
def test_each_token_of_a_frame_of_another_shape_has_its_true_position(small_vjepa2, rows, columns):
    """transformers is right on its own 6x6 grid, when it is told which of that grid's places the tokens have."""
    shape = (4, 16 * rows, 16 * columns)
    clip, encoder = video(*shape), VJEPA2Model.from_pretrained(small_vjepa2).encoder
    places = torch.arange(2 * 6 * 6).view(2, 6, 6)[:, :rows, :columns].reshape(1, -1)
    tokens = encoder.embeddings(clip.transpose(1, 2))
    for layer in encoder.layer:
        tokens = layer(tokens, places)[0]
    ours = loaded(f"hf:{small_vjepa2}", shape).stages(clip)
    torch.testing.assert_close(ours, encoder.layernorm(tokens), atol=1e-4, rtol=0)
    assert (ours - encoder(clip.transpose(1, 2)).last_hidden_state).abs().max() > 0.05  # which misplaces them


def test_rotary_angles_are_not_rounded_in_bfloat16(small_vjepa2):
    attention = loaded(f"hf:{small_vjepa2}", (2, 16, 4096)).stages[1].attention
    stock = VJEPA2Model.from_pretrained(small_vjepa2).encoder.layer[0].attention
    queries = torch.ones(1, 1, 256, 32)
    positions = attention.get_position_ids(queries)
    exact = stock.apply_rotary_embeddings(queries.double(), positions)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (each.apply_rotary_embeddings(queries.bfloat16(), positions) for each in (attention, stock))
    assert (ours - exact).abs().max() <= 2**-8 < 0.02 < (theirs - exact).abs().max()


@torch.no_grad()
def test_a_checkpoint_with_a_classifier_loads(small_vjepa2, tmp_path):
    VJEPA2ForVideoClassification.from_pretrained(small_vjepa2).save_pretrained(tmp_path)
    with_classifier, without = (loaded(f"hf:{folder}", (2, 32, 32)) for folder in (tmp_path, small_vjepa2))
    assert torch.equal(with_classifier.stages(video(2, 32, 32)), without.stages(video(2, 32, 32)))


def test_a_trained_ensemble_needs_neither_the_checkpoint_nor_a_network(cli, small_vjepa2, scenes, tmp_path):
    checkpoint, out = shutil.copytree(small_vjepa2, tmp_path / "checkpoint"), tmp_path / "out"
    cli("run", "vjepa2", "--data", scenes, "--out", out, f"model.backbone=hf:{checkpoint}", *SMALL)
    shutil.rmtree(checkpoint)
    for cache in out.glob("runs/*/scores"):
        shutil.rmtree(cache)
    cli(
        "ensemble",
        out / "fused.yaml",
        "--runs",
        out / "runs",
        "--data",
        scenes,
        "--split",
        "val",
        "--out",
        out / "again.npz",
    )
    assert read_scores(out / "again.npz").values == pytest.approx(read_scores(out / "scores/val.npz").values)
    assert len(read_scores(out / "again.npz").about["members"]) == 5


def test_a_checkpoint_of_another_kind_or_out_of_reach_is_named(refused, scenes, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "videomae"}))
    train = ["train", "vjepa2_l", "--data", scenes, "--out", tmp_path / "run"]
    assert "is a videomae model, and hf: takes only vjepa2" in refused(*train, f"model.backbone=hf:{tmp_path}")
    assert "pass model.backbone=hf:FOLDER" in refused(*train, "model.backbone=hf:someone/something")
    assert "has no config.json" in refused(*train, f"model.backbone=hf:{scenes}")
