"""Time the `tracks` model on a video or a folder of frames, with an empty detection cache and then a full one."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import road_aar


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--fps", type=float)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    model, seconds = road_aar.load("tracks", precision=arguments.precision), []
    with TemporaryDirectory() as cache, patch("road_aar.tracks.detector.user_cache_path", lambda _: Path(cache)):
        model.score(np.full((1, 360, 640, 3), 99, np.uint8))  # This loads the detector before the timing.
        for _ in range(2):
            start = time.perf_counter()
            model.score(arguments.footage, fps=arguments.fps)
            seconds.append(time.perf_counter() - start)
        frames = len(list(Path(cache).rglob("*.npy"))) - 1
    print(
        f"{frames} frames detected, at {seconds[0] / frames:.3f} s each. "
        f"Decoding, tracking and the model are {seconds[1] / seconds[0]:.1%} of that."
    )


if __name__ == "__main__":
    main()
