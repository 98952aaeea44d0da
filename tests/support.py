"""Helpers that tests share."""

import json
import re
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import safetensors.torch
import torch

from road_aar.config import registry
from road_aar.data.clips import clip_folder
from road_aar.models.card import read_card
from road_aar.storage.model_locations import resolve_model_file
from tests.parity import formula

REPOSITORY = Path(__file__).parents[1]
SHARED = REPOSITORY.parent / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs other people's data in ../shared, which we may not distribute"
)

# Settings that make the tiny model train in a fraction of a second on the `scenes` fixture.
SMALL = ["input.size=[32,96]", "train.batch_size=4", "train.epochs=2", "train.keep_every=1"]
SMALL_X3D = ["input.size=[32,96]", "train.batch_size=4", "train.epochs=1", "train.calibration_clips=4"]


def parity_case(name):
    """Load the original code's outputs for one model, and make the weights that they were computed with."""
    case = json.loads((REPOSITORY / "tests/parity" / f"{name}.json").read_text())
    state = {key: torch.from_numpy(formula.weight(key, shape, case["seed"])) for key, shape in case["shapes"].items()}
    return case, state


def ids_of(root, split):
    return json.loads((root / f"taco_{split}_data.json").read_text())


def folder_of(root, split, index=0):
    return clip_folder(root, ids_of(root, split)[index])


def frames_of(root, split, index=0):
    return sorted((folder_of(root, split, index) / "rgb/downsampled").iterdir())


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def weights_digest(run):
    return read_card(resolve_model_file(run)).digest


def encode(
    path,
    frames,
    codec="libx264",
    rate=10,
    *,
    pixels="yuv420p",
    stamps=None,
    ticks=None,
    rotation=0,
    mirrored=False,
    stretch=1,
    **options,
):
    """A video of RGB frames. `stamps` are in milliseconds, and `ticks` in frames at the `rate`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options.pop("container", {})) as container:
        stream = container.add_stream(codec, rate, options)
        stream.codec_context.height, stream.codec_context.width, stream.codec_context.pix_fmt = (
            *frames[0].shape[:2],
            pixels,
        )
        stream.codec_context.sample_aspect_ratio = Fraction(stretch)
        if stamps:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for number, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array), "rgb24")
            frame.pts, frame.time_base = (
                (stamps[number], Fraction(1, 1000))
                if stamps
                else (ticks[number] if ticks else number, Fraction(1, rate))
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def lossless(path, frames, rate):
    return encode(path, frames, "libx264rgb", rate, pixels="rgb24", qp="0")


def publish(monkeypatch, server, release, files):
    """Serve copies of `files` as those of an official release."""
    (server / release.folder).mkdir(parents=True)
    for file in files:
        shutil.copy(file, server / release.folder)
    monkeypatch.setattr("road_aar.data.datasets.published_files.HOST", server.as_uri())


def weights_of(run):
    return safetensors.torch.load_file(resolve_model_file(run))


def moving(count, seed=0):
    """No two frames are alike, and no frame is its own mirror image."""
    texture = np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    return np.stack([np.roll(texture, (number, 2 * number), (0, 1)) for number in range(count)])


def write_export(path, video):
    """Label Studio's, for two halves of a video. Of their made-up fingerprints, one falls to train and one to val."""
    result = [{"from_name": "activities", "value": {"choices": ["C1-C4:P"]}}]
    data = [
        {"path": str(video), "start": start, "end": start + 3, "footage": name} for start, name in ((0, "a"), (3, "b"))
    ]
    path.write_text(json.dumps([{"data": each, "annotations": [{"result": result}]} for each in data]))


def documented_file(name, folder):
    """Save one of the files that docs/your-idea.md shows."""
    text = (REPOSITORY / "docs/your-idea.md").read_text()
    (folder / name).write_text(re.search(rf"```\w+\n(# {name}\n.*?)```", text, re.DOTALL)[1])
    return folder / name


def forget_plugins():
    """As in a new process."""
    for name, part in registry.parts().items():
        del registry._parts[part.kind, name]
    for name in [name for name in sys.modules if name.startswith("road_aar_plugin_")]:
        del sys.modules[name]
