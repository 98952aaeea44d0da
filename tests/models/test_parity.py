"""Against the outputs of the original Action-slot, InternVideo and InternVideo2 code."""

import argparse
import math

import pytest
import torch
from PIL import Image

from road_aar.augment.targets import Targets
from road_aar.config.loading import load_config
from road_aar.models.losses import TERMS, action_slot_losses
from road_aar.models.official import read_official
from road_aar.scoring.scores import read_scores
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.initial_weights import InitialModels
from road_aar.training.video.jobs import Job
from tests.parity import formula
from tests.support import parity_case


def test_logits_attention_and_losses_are_the_official_ones(tmp_path):
    case, state = parity_case("action_slot")
    torch.save(state, tmp_path / "official.pth")
    model = read_official(tmp_path / "official.pth")
    with torch.no_grad():
        prediction = model(torch.from_numpy(formula.clip(*case["clip"], case["seed"]))[None])
    assert prediction.activities[0].tolist() == pytest.approx(case["activity_logits"], abs=1e-4)
    assert prediction.ego[0].tolist() == pytest.approx(case["ego_logits"], abs=1e-4)
    assert prediction.attention[0, :, 5, 3, 7].tolist() == pytest.approx(case["attention_t5_y3_x7"], abs=1e-4)

    activities = torch.zeros(1, 64, dtype=torch.bool)
    activities[0, case["positive_classes"]] = True
    background = torch.from_numpy(formula.background(case["seed"]))[None]
    targets = Targets(activities, torch.tensor([case["ego_class"]]), background, torch.ones_like(background))
    totals, counts = action_slot_losses(prediction, targets, model.class_columns, frames=16)
    assert dict(zip(TERMS, (totals / counts).tolist(), strict=True)) == pytest.approx(case["losses"], abs=1e-4)


def test_an_imported_checkpoint_gives_the_official_scores(cli, tmp_path):
    case, state = parity_case("action_slot")
    del state["slot_attention.slots_mu"]  # as in files that were saved from a GPU
    torch.save(state, tmp_path / "official.pth")
    folder = tmp_path / "a/b/variant_scenario/c/rgb/downsampled"
    folder.mkdir(parents=True)
    for number, frame in enumerate(formula.clip(*case["clip"], case["seed"])):
        Image.fromarray(frame).save(folder / f"{number}.png")
    (tmp_path / "taco_val_data.json").write_text('["a/b/c"]')
    model, out = tmp_path / "m.safetensors", tmp_path / "s.npz"
    cli("import-checkpoint", tmp_path / "official.pth", "--out", model)
    text = cli("predict", model, "--data", tmp_path, "--split", "val", "--out", out, "--precision", "fp32").out
    assert read_scores(out).values[0] == pytest.approx(
        torch.tensor(case["activity_logits"]).sigmoid().numpy(), abs=1e-4
    )
    assert "Not held out" in text


def fine_tuned(state):
    return {"module": state, "args": argparse.Namespace(lr=1e-3), "epoch": 3}


def pretraining(state):
    encoder = {f"encoder.{key.replace('fc_norm', 'norm')}": value for key, value in state.items() if "head" not in key}
    return {"model": encoder | {"mask_token": torch.zeros(1), "decoder.blocks.0.norm1.weight": torch.zeros(1)}}


def repackaged(state):
    return {key.replace(".gamma", ".weight"): value for key, value in state.items()}


@pytest.mark.parametrize(
    ("name", "layouts"), [("internvideo_b", (fine_tuned, pretraining)), ("internvideo2_s", (dict, repackaged))]
)
def test_internvideo_features_are_the_publishers(tmp_path, name, layouts):
    case, state = parity_case(name)
    frames, *size = case["clip"]
    for layout in layouts:
        torch.save(layout(state), tmp_path / "weights.pth")
        settings = [f"input.frames={frames}", f"input.size={size}", f"model.weights={tmp_path / 'weights.pth'}"]
        model = InitialModels().of(Job(load_config(name, [*settings, "model.train_blocks=0"]), RunFolder(tmp_path)))
        tokens = model.trunk.forward_in_chunks(torch.from_numpy(formula.clip(*case["clip"], case["seed"]))[None])
        grid = tokens[0, -math.prod(case["grid"][:3]) :].view(case["grid"])
        assert grid[0, 0, 0, :32].tolist() == pytest.approx(case["features_t0_y0_x0"], abs=1e-3)
        assert grid[5, 3, 7, :32].tolist() == pytest.approx(case["features_t5_y3_x7"], abs=1e-3)
