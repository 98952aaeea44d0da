"""The 64 atomic activities, their branches, and the mirror map.

Roads Z1..Z4 and corners C1..C4 run anticlockwise, seen from above. The ego vehicle is on Z1, facing Z3:

           Z3
        C3    C2
      Z4        Z2
        C4    C1
           Z1
"""

from itertools import permutations
from typing import NamedTuple

# Where each place lies from the junction's centre: x to the ego's right, y ahead.
ROADS = {"Z1": (0, -1), "Z2": (1, 0), "Z3": (0, 1), "Z4": (-1, 0)}
CORNERS = {"C1": (1, -1), "C2": (1, 1), "C3": (-1, 1), "C4": (-1, -1)}
PLACES = ROADS | CORNERS

AGENTS = ("C", "C+", "K", "K+", "P", "P+")
VEHICLE_ROUTES = tuple(permutations(ROADS, 2))
# Pedestrians cross one road, so they never go to the opposite corner.
PEDESTRIAN_ROUTES = tuple((a, b) for a, b in permutations(CORNERS, 2) if CORNERS[a] != (-CORNERS[b][0], -CORNERS[b][1]))
ROUTES = VEHICLE_ROUTES + PEDESTRIAN_ROUTES


class Activity(NamedTuple):
    """An agent's way across the junction. C is a four-wheeler, K a two-wheeler, P a pedestrian, + a group."""

    origin: str
    destination: str
    agent: str

    @property
    def name(self) -> str:
        return f"{self.origin}-{self.destination}:{self.agent}"

    @property
    def route(self) -> tuple[str, ...]:
        return self.origin, self.destination

    def mirrored(self) -> Activity:
        return Activity(mirror_place(self.origin), mirror_place(self.destination), self.agent)


def mirror_place(place: str) -> str:
    """The road or corner that a horizontal flip puts in this one's position."""
    x, y = PLACES[place]
    return next(name for name, position in PLACES.items() if position == (-x, y))


# In the order of the challenge's columns.
ACTIVITIES = tuple(
    Activity(*route, agent)
    for agent in AGENTS
    for route in (PEDESTRIAN_ROUTES if agent.startswith("P") else VEHICLE_ROUTES)
)
CLASSES = tuple(activity.name for activity in ACTIVITIES)
COLUMN = {name: column for column, name in enumerate(CLASSES)}
# The ego label is the index of the road that the ego vehicle ends on.
EGO_ACTIONS = tuple(ROADS)
# What a horizontal flip turns each activity into.
MIRROR_IMAGES = {activity.name: activity.mirrored().name for activity in ACTIVITIES}


def classes_of(*agents: str) -> tuple[str, ...]:
    return tuple(activity.name for activity in ACTIVITIES if activity.agent in agents)


# The specialist branches of the first-place paper.
BRANCHES = {
    "vehicle_single": classes_of("C", "K"),
    "vehicle_group": classes_of("C+", "K+"),
    "pedestrian_single": classes_of("P"),
    "pedestrian_group": classes_of("P+"),
}
