"""`road-aar recognize`."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from typing import TYPE_CHECKING

from road_aar import api
from road_aar.cli import options
from road_aar.cli.result_printer import ResultPrinter
from road_aar.data.clips import Clip
from road_aar.data.discovery import find_clips
from road_aar.data.readers.base import FPS, READERS
from road_aar.data.video_writer import MOVING
from road_aar.errors import UserError
from road_aar.inference.recognition import Recognition
from road_aar.labels.names import matching_any
from road_aar.runtime import distributed
from road_aar.runtime.progress import progress
from road_aar.scoring.thresholds import require_threshold
from road_aar.storage import outputs
from road_aar.storage.files import user_path

if TYPE_CHECKING:
    from road_aar.pipeline.recognizer import Recogniser
    from road_aar.tracks.mot_file import GivenTracks

log = logging.getLogger(__name__)


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "recognize", recognize)
    options.add_model_and_footage(parser)
    options.add_question(parser)
    add = parser.add_argument
    add("--reader", choices=READERS, default=READERS[0])
    add("--tracks", type=user_path, metavar="FILE", help="your own, in MOTChallenge's format, in place of detecting")
    add(
        "--attention",
        type=user_path,
        metavar="FILE",
        help="also write an .mp4 or .gif of who does each activity, or where the model looks",
    )


def recognize(arguments: Namespace) -> None:
    """name the activities in videos or frame folders"""
    require_threshold(arguments.threshold)
    faults: list[UserError] = []  # one input that cannot be read does not cost the results of the others
    clips = [clip for path in arguments.videos for clip in find_clips(path, FPS, arguments.reader, faults.append)]
    if not clips:
        raise UserError("\n".join(map(str, faults)))
    if arguments.tracks and len(clips) > 1:
        raise UserError("--tracks takes one input.")
    if arguments.attention:
        if len(clips) > 1 or arguments.attention.suffix.lower() not in MOVING:
            raise UserError("--attention takes one input, and a file that ends in .mp4 or .gif.")
        outputs.require_replaceable(arguments.attention, outputs.ATTENTION_VIDEO, [clips[0].path])
    model = api.load(
        arguments.model,
        runs=arguments.runs,
        precision=arguments.precision,
        seconds=arguments.segment,
        crop=arguments.crop,
    )
    among = set(matching_any(arguments.find, model.classes)) if arguments.find else None
    fps = model.model_set.frame_rate(arguments.fps)
    model.model_set.report_assumed_rate(arguments.fps, clips)
    given = model.given_tracks(arguments.tracks) if arguments.tracks else None
    form = "json" if arguments.json else "csv" if arguments.csv else "text"
    with ResultPrinter(form, among, arguments.threshold) as printer:
        for outcome in _outcomes(model, clips, fps, given):
            if isinstance(outcome, UserError):
                faults.append(outcome)
                continue
            printer.add(outcome)
            if outcome.lost:
                faults.append(UserError(outcome.damage))
            if arguments.attention:
                distributed.on_main(
                    partial(_write_attention, model, replace(clips[0], fps=fps), outcome, among, arguments)
                )
    if faults and distributed.is_main():
        raise UserError("\n".join(map(str, faults)))


def _outcomes(
    model: Recogniser, clips: list[Clip], fps: float, given: GivenTracks | None
) -> Iterator[Recognition | UserError]:
    """Each clip's result or error, in order. Processes take the clips in turns."""

    def score(turn: tuple[Clip, ...]) -> list[Recognition | UserError]:
        # The copy takes its index of frames with it when it is done.
        has_work = distributed.rank() < len(turn)
        return [model.try_clip(replace(turn[distributed.rank()], fps=fps), given)] if has_work else []

    with progress("recognising", len(clips), "input") as bar:
        for turn in batched(clips, distributed.count(), strict=False):
            yield from chain.from_iterable(distributed.on_each(partial(score, turn)))
            bar.update(len(turn))


def _write_attention(
    model: Recogniser, clip: Clip, result: Recognition, among: set[str] | None, arguments: Namespace
) -> None:
    from road_aar.report.attention import write_attention

    clip.copies = clip.stored_copies
    if result.lost:
        clip.copies[0].find_all_damage()
    sightings = result.sightings(among, arguments.threshold)
    write_attention(model.model_set, model.seconds, clip, result, sightings, arguments.attention)
    log.info("Wrote %s", arguments.attention)
