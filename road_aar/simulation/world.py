"""A simulated world: streets, a camera and road users. It is drawn as pixels, or observed as detections.

Lengths are in metres, with the junction's centre at the origin, x to the ego's right and y ahead.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from road_aar.simulation.streets import Streets

_FEWEST_VISIBLE = 2  # frames of 16, for an agent to count


@dataclass
class Agent:
    kind: str  # C, K or P
    track: np.ndarray  # (frames, 2)
    heading: np.ndarray  # (frames, 2) unit vectors
    colour: np.ndarray  # RGB
    scale: float


@dataclass
class Camera:
    track: np.ndarray  # (frames, 2)
    yaw: np.ndarray  # (frames,) radians, positive to the right
    height: float
    field_of_view: float  # radians, horizontal
    horizon: float  # as a share of the frame's height


@dataclass
class World:
    streets: Streets
    camera: Camera
    times: np.ndarray  # (frames,) seconds
    jitter: float
    flaws: float
    leniency: float
    ego_action: int  # the arm that the ego leaves by, or 0 if it waits
    ego_enters: float  # the time at which the ego enters the junction, or the clip's end
    ego_leaves: float
    agents: list[Agent] = field(default_factory=list)
    routes: list[str | None] = field(default_factory=list)  # such as Z1-Z4, for each agent that crosses the junction
    signs: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # x, y and height

    def add(
        self, kind: str, track: np.ndarray, heading: np.ndarray, route: str | None, rng: np.random.Generator
    ) -> None:
        """An agent that would run into the ego is left out, and so is a vehicle that would stay inside another."""
        track, heading = (np.broadcast_to(each, self.camera.track.shape) for each in (track, heading))
        scale = rng.uniform(1.35, 2.1) if kind == "C" and rng.random() < 0.14 else rng.normal(1, 0.07)
        half_length, half_width = (2.25 * scale, 1.0) if kind == "C" else (0.5, 0.3)
        others = [each.track for each in self.agents if kind != "P" and each.kind == "C"]
        x, y = (np.array([self.camera.track, *others]) - track).transpose(2, 0, 1)
        along, across = abs(x * heading[:, 0] + y * heading[:, 1]), abs(x * heading[:, 1] - y * heading[:, 0])
        shares = ((along < half_length + 1.3) & (across < half_width + 0.8)).mean(1)
        if not shares[0] and shares.max() < 0.3:
            colour = rng.uniform(20, 190) + rng.normal(0, 30 if rng.random() < 0.3 else 6, 3)
            self.agents.append(Agent(kind, track, heading, colour, scale))
            self.routes.append(route)

    def activities(self, is_seen: np.ndarray) -> list[str | None]:
        """Each agent's activity, if it has one and shows for long enough. `is_seen` is (frames, agents or more)."""
        counted = [
            f"{route}:{agent.kind}" if route and 16 * share >= _FEWEST_VISIBLE - 1.5 * self.leniency else None
            for agent, route, share in zip(self.agents, self.routes, is_seen.mean(0), strict=False)
        ]
        counts = Counter(counted)
        return [name and name + "+" * (counts[name] > 1) for name in counted]
