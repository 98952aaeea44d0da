import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from road_aar.augment.targets import Targets
from road_aar.labels.atomic_activities import CLASSES
from road_aar.labels.space import TACO_LABELS
from road_aar.models.heads.base import Prediction
from road_aar.models.losses import action_slot_losses


def own(branch):
    return torch.tensor([name in TACO_LABELS.branch_classes(branch) for name in CLASSES])


def means(prediction, targets, branch, **options):
    totals, counts = action_slot_losses(prediction, targets, own(branch).nonzero()[:, 0], frames=8, **options)
    return totals / counts.clamp(min=1)


@given(st.integers(0, 2**32), st.sampled_from(TACO_LABELS.branch_names))
def test_terms_and_gradients_equal_their_plain_definitions(seed, branch):
    torch.manual_seed(seed)
    scores = torch.randn(2, 65, 8, 2, 6, requires_grad=True)
    prediction = Prediction(torch.randn(2, 64), torch.randn(2, 4), (2 * scores).softmax(1))
    activities = torch.rand(2, 64) < 0.1
    activities[:, 0] = True
    background, known = (torch.rand(2, 2, 2, 16, 24) < 0.6).float()
    targets = Targets(activities, torch.tensor([0, 3]), background, known)

    columns = own(branch)
    maps = F.interpolate(prediction.attention, (8, 16, 24), mode="trilinear")
    absent = maps[:, :64][columns & ~activities]
    expected = torch.stack(
        [
            F.binary_cross_entropy_with_logits(
                prediction.activities[:, columns], activities[:, columns].float(), pos_weight=torch.tensor(10.0)
            ),
            F.cross_entropy(prediction.ego, targets.ego),
            F.binary_cross_entropy(absent, torch.zeros_like(absent)),
            F.binary_cross_entropy(maps[:, 64, ::4][known == 1], background[known == 1]),
        ]
    )
    found = means(prediction, targets, branch)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(terms[2] + terms[3], scores, retain_graph=True)[0] for terms in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize(("branch", "present"), [("pedestrian_group", [0]), ("pedestrian_group", []), ("standard", [])])
def test_a_clip_with_none_of_the_models_activities_can_satisfy_both_attention_terms(branch, present):
    """The narrow-branch trap: the softmax must have somewhere to put the road."""
    activities = torch.zeros(1, 64, dtype=torch.bool)
    activities[0, present] = True
    background = torch.zeros(1, 2, 2, 6)
    background[:, :, 0] = 1
    targets = Targets(activities, torch.tensor([0]), background, torch.ones_like(background))
    scores = torch.zeros(1, 65, 8, 2, 6, requires_grad=True)
    optimiser = torch.optim.Adam([scores], 0.3)
    for _ in range(100):
        loss = means(Prediction(torch.zeros(1, 64), torch.zeros(1, 4), scores.softmax(1)), targets, branch)[2:].sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.01


def test_saturated_attention_and_no_masks_give_finite_losses():
    attention = torch.zeros(1, 65, 8, 2, 6)
    attention[:, 5] = 1 + 1e-8
    masks = torch.zeros(1, 2, 32, 96)
    targets = Targets(torch.eye(64, dtype=torch.bool)[:1], torch.tensor([0]), masks, masks)
    found = means(Prediction(torch.zeros(1, 64), torch.zeros(1, 4), attention), targets, "standard")
    assert found.isfinite().all()
    assert found[3] == 0


def test_a_student_follows_its_teacher_by_a_share_and_wholly_where_there_is_no_label():
    logits = torch.zeros(2, 64, requires_grad=True)
    prediction = Prediction(logits, torch.zeros(2, 4), torch.rand(2, 65, 8, 2, 6))
    masks, labelled = torch.zeros(2, 2, 4, 4), torch.tensor([[True], [False]]).expand(2, 64)
    teacher = torch.tensor([0.9, 0.0, 1.0, 0.5]).repeat(2, 16)  # at a temperature of 2, odds of 9 become 3
    targets = Targets(torch.zeros(2, 64, dtype=torch.bool), torch.zeros(2).long(), masks, masks, teacher, labelled)
    means(prediction, targets, "standard", positive_weight=1, teacher=0.2)[0].backward()
    pull = 0.5 - torch.tensor([0.75, 0.0, 1.0, 0.5])
    torch.testing.assert_close(128 * logits.grad[:, :4], torch.stack([0.8 * 0.5 + 0.2 * pull, pull]))
