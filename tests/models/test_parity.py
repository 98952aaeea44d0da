"""Against the outputs of the original Action-slot code."""

import pytest
import torch

from road_aar.models.losses import TERMS, Targets, action_slot_losses
from road_aar.models.official import read_official
from tests.support import needs_shared, parity_case


@needs_shared
def test_logits_attention_and_losses_are_the_official_ones(tmp_path):
    case, state, formula = parity_case("action_slot")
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
    totals, counts = action_slot_losses(prediction, targets, model.own, frames=16)
    assert dict(zip(TERMS, (totals / counts).tolist(), strict=True)) == pytest.approx(case["losses"], abs=1e-4)
