import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from road_aar.config.sections import TrainConfig
from road_aar.training.muon import Muon, orthogonalised
from road_aar.training.optimizers import build_optimizers


@given(st.integers(2, 20), st.integers(2, 20), st.floats(1e-3, 1e3))
def test_an_update_keeps_its_singular_vectors_and_loses_its_singular_values(rows, columns, scale):
    generator = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(rows, columns, generator=generator), full_matrices=False)
    values = scale * torch.linspace(0.1, 1, min(rows, columns))
    found = left.T @ orthogonalised((left @ values.diag() @ right)[None])[0] @ right.T
    assert torch.allclose(found, found.diag().diag(), atol=1e-3)
    assert 0.65 < found.diag().min() <= found.diag().max() < 1.25


def test_steps_follow_torchs_muon():
    torch.manual_seed(0)
    start = torch.randn(8, 24)
    ours, theirs = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    optimizers = (
        Muon([{"params": [ours], "lr": 0.1}], weight_decay=0.2),
        torch.optim.Muon([theirs], lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(8, 24)
        for optimiser in optimizers:
            optimiser.step()
    assert (ours - start).abs().max() > 0.1
    assert ours.detach() == pytest.approx(theirs.detach(), abs=0.01)  # torch's rounds to bfloat16


@pytest.mark.parametrize(("pretrained", "matrices"), [(True, 1), (False, 2)])
def test_muon_leaves_pretrained_weights_to_adamw(pretrained, matrices):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Linear(4, 4))
    optimizers = build_optimizers(model, TrainConfig(muon=True), model[0], pretrained=pretrained)
    counts = {name: sum(len(group["params"]) for group in each.param_groups) for name, each in optimizers.items()}
    assert counts == {"muon": matrices, "adamw": 4 - matrices}
