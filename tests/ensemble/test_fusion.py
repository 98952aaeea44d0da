import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from road_aar.ensemble.fusion import fuse, fusion_tree, weighted_mean
from road_aar.ensemble.recipe import load_recipe
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES
from road_aar.scoring.scores import Scores

RECIPE = """
subsets: {turns: ['Z1-Z2:C', 'Z1-Z4:C']}
backbones:
  a:
    config: tiny
    set: {train: {epochs: 10}}
    lengths: [4, 8]
    epochs: [9, 10]
    branches: [standard, vehicle_single, turns]
  b: {config: tiny, set: {train: {epochs: 10}}}
"""


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "r.yaml").write_text(RECIPE)
    return lambda *overrides: load_recipe(str(tmp_path / "r.yaml"), overrides)


def fused(recipe):
    """Random members' first class, which all have, and their last, which only standard models have."""
    rng = np.random.default_rng(0)
    members = {
        (member.name, epoch): Scores(["x"], list(member.config.classes), rng.random((1, len(member.config.classes))))
        for member in recipe.members
        for epoch in member.epochs
    }
    return fuse(fusion_tree(recipe), members).values[0], {key: scores.values[0] for key, scores in members.items()}


def test_each_level_has_equal_weights(recipe):
    result, members = fused(recipe())

    def branch(name, column):
        return np.mean([members[f"a-{name}-{length}", epoch][column] for length in (4, 8) for epoch in (9, 10)])

    merged = (branch("vehicle_single", 0) + branch("turns", 0)) / 2
    assert result[0] == pytest.approx(((merged + branch("standard", 0)) / 2 + members["b-standard-8", 10][0]) / 2)
    assert result[63] == pytest.approx((branch("standard", 63) + members["b-standard-8", 10][63]) / 2)


def test_weights_apply_to_their_level_and_zero_drops_a_node(recipe):
    result, members = fused(recipe("weights={b: 3, a/merged: 0, a/*/4: 0, a/*/*/10: 2}"))
    a = (members["a-standard-8", 9] + 2 * members["a-standard-8", 10]) / 3
    assert result == pytest.approx((a + 3 * members["b-standard-8", 10]) / 4)


@given(st.integers(0, 2**32))
def test_scores_are_joined_by_id_and_class_name(seed):
    rng = np.random.default_rng(seed)
    ids, values = np.array(list("abcde")), rng.random((5, 64), np.float32)
    rows, columns = rng.permutation(5), rng.permutation(64)[: rng.integers(1, 65)]
    shuffled = Scores(ids[rows].tolist(), [CLASSES[column] for column in columns], values[rows][:, columns])
    result = weighted_mean([Scores(ids.tolist(), list(CLASSES), values), shuffled], rng.uniform(0.1, 9, 2))
    assert np.array_equal(result.values, values)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["a.branches=[vehicle_single]", "weights={b: 0}"], "no member covers Z1-Z2:C\\+"),
        (["weights={a/standart: 2}"], "Did you mean a/standard"),
        (["weights={a: -1}"], "must be 0 or more"),
        (["a.epochs=[11]"], "fuses epoch 11"),
        (["a.lengths=[4,4]"], "twice"),
        (["a.branches=[turn]"], "Did you mean turns"),
        (["input.frames=4"], "comes from a.lengths"),
        (["b.train.epoch=1"], "unknown key train.epoch"),
        (["windows=some"], "windows cannot be some"),
    ],
)
def test_a_faulty_recipe_is_refused(recipe, overrides, message):
    with pytest.raises(UserError, match=message):
        fusion_tree(recipe(*overrides))


def test_fused_epochs_keep_their_place_when_training_is_shortened():
    assert load_recipe("paper", ["train.epochs=10"]).members[0].epochs == [6, 7, 8, 9, 10]
    assert load_recipe("paper", ["train.epochs=2"]).members[0].epochs == [2]
    assert load_recipe("paper", ["train.epochs=10", "x3d.epochs=[1,5]"]).members[0].epochs == [1, 5]


def test_a_zero_for_all_branches_leaves_the_one_that_is_named_after_it(recipe):
    tree = fusion_tree(recipe("weights={a/*: 0, a/vehicle_single: 1}"))
    assert {name for name, _ in tree.member_epochs()} == {"a-vehicle_single-4", "a-vehicle_single-8", "b-standard-8"}
    with pytest.raises(UserError, match="lies under a part of weight 0"):
        fusion_tree(recipe("weights={a/merged: 0, a/vehicle_single: 1}"))


def test_an_override_for_a_backbone_that_the_recipe_lacks_lists_those_that_it_has():
    with pytest.raises(UserError, match=r"unknown key internvideo\. Its backbones are x3d\."):
        load_recipe("quick", ["internvideo.model.weights=vit.pth"])
