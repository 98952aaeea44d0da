from road_aar.labels.atomic_activities import CLASSES
from road_aar.labels.space import TACO_LABELS


def test_classes_are_in_the_challenges_order():
    vehicles = [f"Z{a}-Z{b}" for a, b in "12 13 14 21 23 24 31 32 34 41 42 43".split()]  # noqa: SIM905
    pedestrians = [f"C{a}-C{b}" for a, b in "12 14 21 23 32 34 41 43".split()]  # noqa: SIM905
    expected = [f"{route}:{agent}" for agent in ("C", "C+", "K", "K+") for route in vehicles]
    expected += [f"{route}:{agent}" for agent in ("P", "P+") for route in pedestrians]
    assert list(CLASSES) == expected


def test_the_four_branches_share_out_the_classes():
    narrow = {name: TACO_LABELS.branch_classes(name) for name in TACO_LABELS.branch_names[1:]}
    assert sorted(name for classes in narrow.values() for name in classes) == sorted(CLASSES)
    assert narrow["vehicle_single"] == CLASSES[0:12] + CLASSES[24:36]
    assert narrow["pedestrian_group"] == CLASSES[56:]


def test_the_mirror_map_agrees_with_the_papers_examples():
    mirrored = dict(zip(CLASSES, (CLASSES[column] for column in TACO_LABELS.mirror_columns), strict=True))
    assert mirrored["Z1-Z2:C"] == "Z1-Z4:C"
    assert mirrored["C1-C2:P"] == "C4-C3:P"
    assert mirrored["Z3-Z1:K+"] == "Z3-Z1:K+"
    assert all(mirrored[mirrored[name]] == name for name in CLASSES)
    assert TACO_LABELS.ego_mirror == [0, 3, 2, 1]
