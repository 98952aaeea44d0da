"""Time `recognize` on 1080p video against bare decoding plus the model: `python -m tools.footage MODEL`."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

import road_aar
from road_aar.cli.messages import table
from road_aar.data.video_writer import write_video
from road_aar.labels.atomic_activities import ACTIVITIES
from road_aar.simulation.render import render
from road_aar.simulation.scene import make_scene
from tools.measure import measure

FPS = 30
PIECE = 4  # This many seconds are rendered, and longer videos repeat them.


def write_videos(folder: Path, seconds: list[int]) -> list[Path]:
    """Write a synthetic 1080p video of each length in `seconds` into `folder`, and return their paths.

    One piece of `PIECE` seconds is encoded and then repeated, so each length is rounded down to a multiple of that.
    """
    scene = make_scene(ACTIVITIES[::13], 3, FPS * PIECE, np.random.default_rng(0))
    pictures = (frame.resize((1920, 1080), Image.Resampling.BILINEAR) for frame, _ in render(scene, (270, 480)))
    write_video(pictures, folder / "piece.mp4", FPS)
    for length in seconds:
        with av.open(str(folder / f"{length}.mp4"), "w") as output:
            for repeat in range(length // PIECE):
                with av.open(str(folder / "piece.mp4")) as piece:
                    stream = output.streams[0] if repeat else output.add_stream_from_template(piece.streams[0])
                    for packet in (packet for packet in piece.demux() if packet.size):
                        shift = int(repeat * PIECE / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return [folder / f"{length}.mp4" for length in seconds]


def decoding_seconds(path: Path) -> float:
    """Return the seconds that decoding a video takes, with all of FFmpeg's threads and no conversion to RGB."""
    start = time.perf_counter()
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=int, nargs="+", default=[60, 600])
    arguments, rows = parser.parse_args(), []
    model = road_aar.load(arguments.model)
    size = model.model_set.cards[0].config.input.size
    frames = np.zeros((round(4 * model.seconds * 10), *size, 3), np.uint8)
    model.score(frames, fps=10)
    start = time.perf_counter()
    count = len(model.score(frames, fps=10).segments)
    per_segment = (time.perf_counter() - start) / count
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(frames[0]).save(Path(folder) / "1.png")
        start_up = measure("road_aar", "recognize", arguments.model.resolve(), folder).seconds
        for seconds, path in zip(arguments.seconds, write_videos(Path(folder), arguments.seconds), strict=True):
            whole = measure("road_aar", "recognize", arguments.model.resolve(), path, "--json")
            decoding, running = decoding_seconds(path), per_segment * len(json.loads(whole.output)[0]["timeline"])
            ours = whole.seconds - start_up
            rows.append([seconds, decoding, running, ours, ours / (decoding + running), start_up, whole.gigabytes])
    print(table([["video, s", "decoding", "model", "recognize", "ratio", "start-up", "GB"], *rows]))


if __name__ == "__main__":
    main()
