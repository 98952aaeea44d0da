"""The attention video, which draws each recognised activity's attention map or agents in its own colour."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from road_aar.data.clips import Clip
from road_aar.data.readers.base import TIME_SLACK, Source, frame_positions_at
from road_aar.data.readers.frames import Size
from road_aar.data.video_writer import write_video
from road_aar.ensemble.model_set import ModelSet
from road_aar.errors import UserError
from road_aar.inference.agents import pixel_scale
from road_aar.inference.engine import lengths_by_format
from road_aar.inference.recognition import Agent, Recognition, Sighting
from road_aar.inference.segments import Segment, decoded_blocks
from road_aar.labels.names import in_words
from road_aar.models.video_model import VideoModel
from road_aar.report.crossroads import COLOURS, Colour, draw_crossroads
from road_aar.runtime import devices
from road_aar.runtime.progress import progress
from road_aar.storage.outputs import signature

_WIDTH, _FPS, _LINE_HEIGHT = 768, 10, 22


def require_attention(model_set: ModelSet) -> None:
    """Raise `UserError` if a model whose attention would be drawn has a head that gives none.

    Only a head's output tells, so one model of each kind of head runs on a blank window.
    """
    drawn = set(_model_path_by_class(model_set).values())
    paths = zip(model_set.files.values(), model_set.cards, strict=True)
    for kind, path in {card.config.head.kind: path for path, card in paths if path in drawn}.items():
        model = model_set.load(path).to(devices.device())
        blank = torch.zeros(1, model.config.input.frames, *model.config.input.size, 3, dtype=torch.uint8)
        with torch.inference_mode():
            if model(blank.to(devices.device())).attention is None:
                raise UserError(f"--attention needs a head that has attention; {kind} has none.")


def write_attention(
    model_set: ModelSet, seconds: float, clip: Clip, result: Recognition, sightings: Sequence[Sighting], out: Path
) -> None:
    """Write a video of `clip` to `out`, overlaid with the attention maps and agents' boxes of the `sightings`.

    `seconds` is the segment length with which `result` was scored. Call `require_attention` first.
    """
    load = cache(lambda path: model_set.load(path).to(devices.device()))
    model_paths = _model_path_by_class(model_set)
    height, width = model_set.cards[0].config.input.size
    size = round(_WIDTH * height / width), _WIDTH
    pictures = _video_frames(
        lambda name: load(model_paths[name]) if name in model_paths else None,
        model_set,
        seconds,
        clip,
        result,
        sightings,
        size,
    )
    write_video(pictures, out, _FPS, signature("recognize"))


def _model_path_by_class(model_set: ModelSet) -> dict[str, Path]:
    """Return the model whose attention is drawn for each class: the first that has the class and reads pixels."""
    return {
        name: path
        for path, card in reversed([*zip(model_set.files.values(), model_set.cards, strict=True)])
        if not card.config.model.reads_tracks
        for name in card.config.classes
    }


def _video_frames(
    model_of: Callable[[str], VideoModel | None],
    model_set: ModelSet,
    seconds: float,
    clip: Clip,
    result: Recognition,
    sightings: Sequence[Sighting],
    size: Size,
) -> Iterator[Image.Image]:
    """Yield the frames of the attention video: the footage with its overlays, a junction map and a legend.

    `model_of` returns the model whose attention is drawn for a class, or None. Damaged stretches are skipped. The
    same image is redrawn for all frames of a segment, so use each frame before taking the next.
    """
    _, stretch, crop = model_set.cards[0].config.input.frame_format
    source, spans = clip.source(size, stretch, crop), [Segment(*span) for span in result.segments]
    times = np.arange(max(1, round(source.times[-1] * _FPS))) / _FPS
    for start, end in source.lost:
        times = times[(times < start - TIME_SLACK) | (times >= end)]
    # Each output frame shows the results of the segment whose midpoint is nearest in time.
    middles = np.mean(spans, 1)
    nearest, frame_indices = np.searchsorted((middles[1:] + middles[:-1]) / 2, times), frame_positions_at(source, times)
    lengths = lengths_by_format(card.config.input for card in model_set.cards)
    with (
        closing(source.stream(np.unique(frame_indices).tolist(), size)) as frames,
        closing(decoded_blocks(clip, [[span] for span in spans], seconds, lengths, "middle")) as windows,
        progress("drawing", len(times), "frame") as bar,
    ):
        colours: dict[str, int] = {}
        for number, (span, decoded) in enumerate(zip(spans, windows, strict=True)):
            scores = dict(zip(result.classes, result.timeline[number], strict=True))
            present = {each.activity: each for each in sightings if each.start <= span.start and span.end <= each.end}
            names = sorted(present, key=lambda name: -scores[name])[: len(COLOURS)]
            # An activity keeps its colour for as long as it stays on screen.
            colours = {name: index for name, index in colours.items() if name in names}
            maps: dict[str, np.ndarray] = {}
            for name in names:
                colours.setdefault(name, min(set(range(len(COLOURS))) - set(colours.values()), default=0))
            agents = {name: result.agents(present[name]) for name in names}
            for model in dict.fromkeys(filter(None, map(model_of, names))):
                stacked, rows = decoded[model.config.input.frame_format]
                with torch.inference_mode():
                    attention = model(
                        stacked[rows[model.config.input.window][0]].to(model.class_columns.device)
                    ).attention
                model_classes = [name for name in names if model_of(name) is model]
                maps |= zip(
                    model_classes, attention[0, model.config.labels.columns(model_classes)].cpu().numpy(), strict=True
                )
            canvas = _canvas({name: (scores[name], colours[name]) for name in names}, size)
            for index in np.flatnonzero(nearest == number):
                if index == 0 or frame_indices[index] != frame_indices[index - 1]:
                    frame = Image.fromarray(next(frames))
                fraction = (times[index] - span.start) / (span.end - span.start)
                canvas.paste(frame)
                for name, values in maps.items():
                    canvas.paste(COLOURS[colours[name]], (0, 0), _opacity(values, fraction, size))
                for name, class_agents in agents.items():
                    _draw_agents(
                        canvas,
                        class_agents,
                        source,
                        float(source.times[frame_indices[index]]),
                        size,
                        COLOURS[colours[name]],
                    )
                yield canvas
                bar.update()


def _draw_agents(
    canvas: Image.Image, agents: list[Agent], source: Source, time: float, size: Size, colour: Colour
) -> None:
    """Draw the outline of each agent's box at `time` on the frame, which is at the canvas's top left at `size`."""
    scale = pixel_scale(source, size)
    for agent in agents:
        if (corners := agent.box_at(time)) is not None:
            inside = scale.to_frame(corners, size).clip(0, (size[1] - 1, size[0] - 1) * 2)
            ImageDraw.Draw(canvas).rectangle(inside.tolist(), outline=colour, width=2)


def _opacity(attention: np.ndarray, fraction: float, size: Size) -> Image.Image:
    """Return a greyscale opacity mask of `size` (height, width) from an attention map of shape (T, H, W).

    The map is interpolated in time at `fraction`, from 0 to 1, of the way through the segment.
    """
    step = np.clip(fraction * len(attention) - 0.5, 0, len(attention) - 1)
    values = np.tensordot(np.maximum(0, 1 - abs(np.arange(len(attention)) - step)), attention, 1) / attention.max()
    return Image.fromarray((190 * values).astype(np.uint8)).resize(size[::-1], Image.Resampling.BICUBIC)


def _canvas(legend: dict[str, tuple[float, int]], size: Size) -> Image.Image:
    """Return an image with room for a frame of `size`, the junction map beside it and a two-column legend below.

    `legend` maps each activity to its score and its index in `COLOURS`.
    """
    height, width = size
    canvas = Image.new("RGB", (width + height, height + _LINE_HEIGHT * len(COLOURS) // 2 + 8), (24, 26, 30))
    canvas.paste(draw_crossroads([(name, COLOURS[index]) for name, (_, index) in legend.items()], height), (width, 0))
    for name, (score, index) in legend.items():
        place = 8 + index % 2 * canvas.width // 2, height + 6 + index // 2 * _LINE_HEIGHT
        ImageDraw.Draw(canvas).text(place, f"{score:.2f}  {in_words(name)}", COLOURS[index], ImageFont.load_default(14))
    return canvas
