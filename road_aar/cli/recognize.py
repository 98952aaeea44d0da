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
from road_aar.errors import UserError, listing, lost_stretches
from road_aar.inference.recognition import Recognition
from road_aar.labels.names import matching
from road_aar.runtime import distributed
from road_aar.runtime.progress import progress
from road_aar.storage import outputs
from road_aar.storage.files import user_path

if TYPE_CHECKING:
    from road_aar.pipeline.recognizer import Recogniser
    from road_aar.tracks.mot_file import GivenTracks

log = logging.getLogger(__name__)


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "recognize", recognize)
    add = parser.add_argument
    add(
        "model",
        type=user_path,
        metavar="MODEL",
        help="`tracks`, which is built in; or a saved model, a run folder, the folder of `run`, or a recipe",
    )
    add("videos", type=user_path, nargs="+", metavar="VIDEO", help="videos, frame folders, or folders of either")
    add("--runs", type=user_path, metavar="DIR", help="holds a recipe's members")
    add(
        "--find",
        action="append",
        metavar="PATTERN",
        help="only activities such as '*:K', the surest first. May be repeated",
    )
    add("--threshold", type=float, metavar="P", help="for all classes, in place of the model's own")
    add("--segment", type=float, metavar="SECONDS", help="default: as long as the training clips")
    add("--fps", type=float, help="of frame folders (default: that of the training clips)")
    add("--reader", choices=READERS, default=READERS[0])
    add("--tracks", type=user_path, metavar="FILE", help="your own, in MOTChallenge's format, in place of detecting")
    add(
        "--attention",
        type=user_path,
        metavar="FILE",
        help="also write an .mp4 or .gif of who does each activity, or where the model looks",
    )
    form = parser.add_mutually_exclusive_group()
    options.add_json(form)
    form.add_argument("--csv", action="store_true", help="print CSV, and nothing else, on stdout")
    options.add_precision(parser)


def recognize(arguments: Namespace) -> None:
    """name the activities in videos or frame folders"""
    if arguments.threshold is not None and not 0 <= arguments.threshold <= 1:
        raise UserError(f"--threshold is {arguments.threshold}, but must be from 0 to 1.")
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
    model = api.load(arguments.model, runs=arguments.runs, precision=arguments.precision, seconds=arguments.segment)
    among = {name for pattern in arguments.find or () for name in matching(pattern, model.classes)} or None
    if arguments.find and not among:
        raise UserError(f"The model has none of those activities. It has {listing(model.classes, 20)}.")
    fps = model.rate(arguments.fps)
    if arguments.fps is None and any(clip.path.is_dir() for clip in clips):
        log.info("Folders of frames are taken to have %g frames a second. If that is wrong, give --fps.", fps)
    given = model.given_tracks(arguments.tracks) if arguments.tracks else None
    form = "json" if arguments.json else "csv" if arguments.csv else "text"
    with ResultPrinter(form, among, arguments.threshold) as printer:
        for outcome in _outcomes(model, clips, fps, given):
            if isinstance(outcome, UserError):
                faults.append(outcome)
                continue
            printer.add(outcome)
            if outcome.lost:
                faults.append(
                    UserError(
                        f"{outcome.name} is cut short or damaged: {lost_stretches(outcome.lost)}. The rest was scored."
                    )
                )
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
        if distributed.rank() >= len(turn):
            return []
        try:
            # The copy takes its index of frames with it when it is done.
            return [model.score_clip(replace(turn[distributed.rank()], fps=fps), given)]
        except UserError as error:
            return [error]
        except OSError as error:
            return [UserError(f"Cannot read {error.filename}: {error.strerror}.")]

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
