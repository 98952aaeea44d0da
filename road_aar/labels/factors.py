"""Splitting classes into factors: the agent type, the route, and the route's two ends. A custom class has none."""

from road_aar.labels.atomic_activities import ACTIVITIES, AGENT_TYPES, COLUMN, PLACES, ROUTES, Activity
from road_aar.labels.space import LabelSpace


def factors_of(name: str) -> Activity | None:
    """Return the origin, destination and agent of the class `name`, or None if it is a custom class."""
    return ACTIVITIES[COLUMN[name]] if name in COLUMN else None


def slot_parts(labels: LabelSpace, *, places: bool) -> dict[str, list[bool]]:
    """Return a map from each part's name to a mask over `labels.outputs` of the classes that have that part.

    A factorised slot is the sum of the embeddings of its class's parts. An atomic activity's parts are its agent and
    its route, and with `places` also its origin and its destination. A custom class has one part of its own.
    """
    factors = [factors_of(name) for name in labels.outputs]
    parts: dict[str, list[bool]] = {}
    if labels.has_factors:
        parts |= {f"agent {name}": [bool(each and each.agent_type == name) for each in factors] for name in AGENT_TYPES}
        parts |= {f"route {route}": [bool(each and each.route == route) for each in factors] for route in ROUTES}
    if labels.has_factors and places:
        parts |= {f"origin {place}": [bool(each and each.origin == place) for each in factors] for place in PLACES}
        parts |= {f"end {place}": [bool(each and each.destination == place) for each in factors] for place in PLACES}
    return parts | {f"class {custom}": [name == custom for name in labels.outputs] for custom in labels.custom_classes}


def factor_groups(labels: LabelSpace) -> list[list[bool]]:
    """Return a membership mask, (groups, outputs), of the groups of classes that share a factor.

    There is a group for each route, for each of C, K and P, for single agents, and for groups of agents. The columns
    follow `labels.outputs`. A custom class is in no group.
    """
    keys = [
        (activity.route, activity.agent_type[0], activity.agent_type[1:] or "single") if activity else ()
        for activity in map(factors_of, labels.outputs)
    ]
    groups = dict.fromkeys(key for class_keys in keys for key in class_keys)
    return [[group in class_keys for class_keys in keys] for group in groups]
