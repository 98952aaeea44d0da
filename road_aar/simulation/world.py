"""A simulated world of streets, a camera and road users. Other modules render it as pixels or as detections.

Lengths are in metres, with the junction's centre at the origin, x to the ego's right and y ahead.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from road_aar.simulation.streets import Streets

_MIN_VISIBLE_FRAMES = 2  # An agent is labelled only if it is visible in this many frames out of every 16.


@dataclass
class Agent:
    """A road user, with its position and heading in every frame of a clip."""

    kind: str  # C for a four-wheeler, K for a two-wheeler or P for a pedestrian
    track: np.ndarray  # (frames, 2): x and y in metres
    heading: np.ndarray  # (frames, 2) unit vectors
    colour: np.ndarray  # RGB, from 0 to 255
    scale: float  # a factor on the usual size of its kind


@dataclass
class Camera:
    """The ego vehicle's camera: its position and yaw in every frame, and its fixed mounting and lens."""

    track: np.ndarray  # (frames, 2): x and y in metres
    yaw: np.ndarray  # (frames,) radians, positive to the right
    height: float  # metres above the ground
    field_of_view: float  # radians, horizontal
    horizon: float  # its distance from the top of the frame, as a share of the frame's height

    def focal_length(self, width: float = 1) -> float:
        """Return the focal length in pixels for a frame of `width` pixels, and by default in frame widths."""
        return width / 2 / np.tan(self.field_of_view / 2)

    def axes(self, frame: int | slice = slice(None)) -> np.ndarray:
        """Return the unit vectors, in x and y, to the camera's right and straight ahead: (2, 2), or (2, 2, frames)."""
        sin, cos = np.sin(self.yaw[frame]), np.cos(self.yaw[frame])
        return np.array([[cos, -sin], [sin, cos]])

    def right_and_ahead(self, points: np.ndarray) -> np.ndarray:
        """Return how many metres each point lies to the camera's right, and ahead of it: (2, frames, boxes, corners).

        `points` holds x and y in the world, (frames, boxes, corners, 2).
        """
        axes, (x, y) = self.axes()[..., None, None], np.moveaxis(points - self.track[:, None, None], -1, 0)
        return axes[:, 0] * x + axes[:, 1] * y


@dataclass
class World:
    """The ground truth of one simulated clip: streets, camera, agents with their routes, and traffic signs.

    `jitter`, `flaws` and `leniency` are the clip's noise levels and label strictness, which `traffic.Ranges`
    explains.
    """

    streets: Streets
    camera: Camera
    times: np.ndarray  # (frames,) seconds
    jitter: float
    flaws: float
    leniency: float
    ego_action: int  # the arm by which the ego leaves, or 0 if it waits
    ego_enters: float  # the time at which the ego enters the junction, or the clip's end
    ego_leaves: float  # the time at which the ego is 70% of the way through the junction, or the clip's end
    agents: list[Agent] = field(default_factory=list)
    routes: list[str | None] = field(default_factory=list)  # per agent: a name such as Z1-Z4, or None if unlabelled
    signs: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # (n, 3): x, y and height of each sign

    def add(
        self, kind: str, track: np.ndarray, heading: np.ndarray, route: str | None, rng: np.random.Generator
    ) -> None:
        """Add an agent with a random size and colour, unless it would collide.

        It is skipped if it overlaps the ego in any frame, or if it is a vehicle that overlaps a car in 30% of the
        frames or more. `track` and `heading` are (frames, 2), or (2,) if they are constant.
        """
        track, heading = (np.broadcast_to(each, self.camera.track.shape) for each in (track, heading))
        scale = rng.uniform(1.35, 2.1) if kind == "C" and rng.random() < 0.14 else rng.normal(1, 0.07)
        half_length, half_width = (2.25 * scale, 1.0) if kind == "C" else (0.5, 0.3)
        others = [each.track for each in self.agents if kind != "P" and each.kind == "C"]
        x, y = (np.array([self.camera.track, *others]) - track).transpose(2, 0, 1)
        along, across = abs(x * heading[:, 0] + y * heading[:, 1]), abs(x * heading[:, 1] - y * heading[:, 0])
        overlap_shares = ((along < half_length + 1.3) & (across < half_width + 0.8)).mean(1)
        if not overlap_shares[0] and overlap_shares.max() < 0.3:
            colour = rng.uniform(20, 190) + rng.normal(0, 30 if rng.random() < 0.3 else 6, 3)
            self.agents.append(Agent(kind, track, heading, colour, scale))
            self.routes.append(route)

    def activities(self, is_seen: np.ndarray) -> list[str | None]:
        """Return each agent's activity name, such as `Z1-Z4:C`, or None if it has no route or is visible too briefly.

        Agents that share an activity are a group, and their name ends in `+`. `is_seen`, (frames, agents) bool, says
        when each agent is visible. Any further columns are ignored.
        """
        names = [
            f"{route}:{agent.kind}" if route and 16 * share >= _MIN_VISIBLE_FRAMES - 1.5 * self.leniency else None
            for agent, route, share in zip(self.agents, self.routes, is_seen.mean(0), strict=False)
        ]
        counts = Counter(names)
        return [f"{name}+" if name and counts[name] > 1 else name for name in names]
