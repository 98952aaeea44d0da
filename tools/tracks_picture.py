"""Draw docs/tracks.gif by running `recognize tracks` on a synthetic scene, with its true boxes as the tracks."""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from road_aar.cli.main import main
from road_aar.data.video_writer import write_video
from road_aar.labels.atomic_activities import ACTIVITIES, COLUMN
from road_aar.simulation.render import agent_boxes, render
from road_aar.simulation.scene import make_scene

SIZE, FRAMES, FPS = (384, 768), 60, 10
_MOT_CLASSES = {"C": 3, "K": 5, "P": 1}


def write_scene(names: list[str], seed: int, folder: Path) -> tuple[Path, Path]:
    """Render the activities in `names` as seen from a waiting car, and return the paths of the video and its tracks.

    Both files are written into `folder`. The tracks are in MOTChallenge's format.
    """
    scene = make_scene([ACTIVITIES[COLUMN[name]] for name in names], 0, FRAMES, np.random.default_rng(seed))
    scene.camera = replace(scene.camera, height=2.0, horizon=0.5, field_of_view=np.radians(95))
    write_video((frame for frame, _ in render(scene, SIZE)), folder / "scene.mp4", FPS)
    lines = [
        f"{frame},{number},{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f},1,{_MOT_CLASSES[agent.kind]},1\n"
        for frame, boxes in enumerate(agent_boxes(scene, SIZE), start=1)
        for number, (agent, (left, top, right, bottom)) in enumerate(zip(scene.agents, boxes, strict=True), start=1)
        if right - left > 2 and bottom - top > 2
    ]
    (folder / "scene.txt").write_text("".join(lines))
    return folder / "scene.mp4", folder / "scene.txt"


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        video, tracks = write_scene(["Z4-Z2:C+", "Z3-Z1:K", "C2-C3:P"], 0, Path(folder))
        sys.exit(main(["recognize", "tracks", str(video), "--tracks", str(tracks), "--attention", "docs/tracks.gif"]))
