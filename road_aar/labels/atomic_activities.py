"""The 64 atomic activities, their specialist branches, and how a horizontal flip changes them.

Roads Z1..Z4 and corners C1..C4 run anticlockwise, seen from above. The ego vehicle is on Z1, facing Z3:

           Z3
        C3    C2
      Z4        Z2
        C4    C1
           Z1
"""

from itertools import permutations
from typing import NamedTuple

# Each place has a position (x, y) relative to the junction's centre, with x to the ego's right and y ahead.
ROADS = {"Z1": (0, -1), "Z2": (1, 0), "Z3": (0, 1), "Z4": (-1, 0)}
CORNERS = {"C1": (1, -1), "C2": (1, 1), "C3": (-1, 1), "C4": (-1, -1)}
PLACES = ROADS | CORNERS

AGENT_TYPES = ("C", "C+", "K", "K+", "P", "P+")
VEHICLE_ROUTES = tuple(permutations(ROADS, 2))
# Pedestrians cross one road, so they never go to the opposite corner.
PEDESTRIAN_ROUTES = tuple((a, b) for a, b in permutations(CORNERS, 2) if CORNERS[a] != (-CORNERS[b][0], -CORNERS[b][1]))
ROUTES = VEHICLE_ROUTES + PEDESTRIAN_ROUTES


class Activity(NamedTuple):
    """An atomic activity: one type of agent moving from one road or corner of the junction to another.

    The agent type C is a four-wheeler, K a two-wheeler and P a pedestrian. A trailing + means a group of them.
    """

    origin: str
    destination: str
    agent_type: str

    @property
    def name(self) -> str:
        """Return the class name, such as `Z1-Z3:C+`."""
        return f"{self.origin}-{self.destination}:{self.agent_type}"

    @property
    def route(self) -> tuple[str, ...]:
        """Return the pair (origin, destination)."""
        return self.origin, self.destination

    def mirrored(self) -> Activity:
        """Return the activity that this one becomes when the video is flipped horizontally."""
        return Activity(mirror_place(self.origin), mirror_place(self.destination), self.agent_type)


def mirror_place(place: str) -> str:
    """Return the road or corner that `place` becomes under a horizontal flip, such as Z4 for Z2."""
    x, y = PLACES[place]
    return next(name for name, position in PLACES.items() if position == (-x, y))


# The activities are in the order of the challenge's label columns.
ACTIVITIES = tuple(
    Activity(*route, agent_type)
    for agent_type in AGENT_TYPES
    for route in (PEDESTRIAN_ROUTES if agent_type.startswith("P") else VEHICLE_ROUTES)
)
CLASSES = tuple(activity.name for activity in ACTIVITIES)
COLUMN = {name: column for column, name in enumerate(CLASSES)}
# The ego label is the index of the road that the ego vehicle ends on.
EGO_ACTIONS = tuple(ROADS)
# This maps each activity's name to the name that it has after a horizontal flip.
MIRROR_IMAGES = {activity.name: activity.mirrored().name for activity in ACTIVITIES}


def classes_of(*agent_types: str) -> tuple[str, ...]:
    """Return the names of all atomic activities of these agent types, such as `C` or `P+`, in column order."""
    return tuple(activity.name for activity in ACTIVITIES if activity.agent_type in agent_types)


# A branch is the subset of classes that a specialist model trains on. These are the first-place paper's.
BRANCHES = {
    "vehicle_single": classes_of("C", "K"),
    "vehicle_group": classes_of("C+", "K+"),
    "pedestrian_single": classes_of("P"),
    "pedestrian_group": classes_of("P+"),
}
