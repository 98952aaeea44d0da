"""The factors of a class: its agent, its route and the route's ends. A custom class has none."""

from road_aar.labels.atomic_activities import ACTIVITIES, AGENTS, COLUMN, PLACES, ROUTES, Activity
from road_aar.labels.space import LabelSpace


def factors_of(name: str) -> Activity | None:
    return ACTIVITIES[COLUMN[name]] if name in COLUMN else None


def slot_parts(labels: LabelSpace, *, places: bool) -> dict[str, list[bool]]:
    """The parts that factorised slots are sums of. For each part's name: which of `labels.outputs` have it.

    A custom class has one part of its own. With `places`, origins and destinations are parts too.
    """
    factors = [factors_of(name) for name in labels.outputs]
    parts: dict[str, list[bool]] = {}
    if labels.has_factors:
        parts |= {f"agent {agent}": [bool(each and each.agent == agent) for each in factors] for agent in AGENTS}
        parts |= {f"route {route}": [bool(each and each.route == route) for each in factors] for route in ROUTES}
    if labels.has_factors and places:
        parts |= {f"origin {place}": [bool(each and each.origin == place) for each in factors] for place in PLACES}
        parts |= {f"end {place}": [bool(each and each.destination == place) for each in factors] for place in PLACES}
    return parts | {f"class {custom}": [name == custom for name in labels.outputs] for custom in labels.custom_classes}


def factor_groups(labels: LabelSpace) -> list[list[bool]]:
    """For each route, each kind of agent, and single and group: which of `labels.outputs` belong to it."""
    keys = [
        (each.route, each.agent[0], each.agent[1:] or "single") if each else ()
        for each in map(factors_of, labels.outputs)
    ]
    groups = dict.fromkeys(key for of_class in keys for key in of_class)
    return [[group in of_class for of_class in keys] for group in groups]
