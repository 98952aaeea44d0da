"""The `road-aar recognize` command."""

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
from road_aar.data.video_writer import OUTPUT_VIDEO_SUFFIXES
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
    """Add the `recognize` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "recognize", recognize)
    options.add_model_and_footage(parser)
    options.add_query_options(parser)
    add = parser.add_argument
    add(
        "--reader",
        choices=READERS,
        default=READERS[0],
        help="the video decoder; decord needs the `decord` extra (default: %(default)s)",
    )
    add(
        "--tracks",
        type=user_path,
        metavar="FILE",
        help="for a track model and one input: read the tracks from this MOTChallenge file (default: detect and "
        "track the road users)",
    )
    add(
        "--attention",
        type=user_path,
        metavar="FILE",
        help="for one input: also write an .mp4 or .gif that shows a pixel model's attention, or which road users "
        "a track model credits with each activity",
    )


def recognize(arguments: Namespace) -> None:
    """Print the activities in videos or frame folders, with their times and scores."""
    require_threshold(arguments.threshold)
    faults: list[UserError] = []  # These are raised at the end, so that an unreadable input does not stop the others.
    clips = [clip for path in arguments.videos for clip in find_clips(path, FPS, arguments.reader, faults.append)]
    if not clips:
        raise UserError("\n".join(map(str, faults)))
    if arguments.tracks and len(clips) > 1:
        raise UserError("--tracks takes one input.")
    if arguments.attention:
        if len(clips) > 1 or arguments.attention.suffix.lower() not in OUTPUT_VIDEO_SUFFIXES:
            raise UserError("--attention takes one input, and a file that ends in .mp4 or .gif.")
        outputs.require_replaceable(arguments.attention, outputs.ATTENTION_VIDEO, [clips[0].path])
    model = api.load(
        arguments.model,
        runs=arguments.runs,
        precision=arguments.precision,
        seconds=arguments.segment,
        crop=arguments.crop,
    )
    if arguments.attention:
        from road_aar.report.attention import require_attention

        require_attention(model.model_set)
    among = set(matching_any(arguments.find, model.classes)) if arguments.find else None
    fps = model.model_set.frame_rate(arguments.fps)
    model.model_set.report_assumed_rate(arguments.fps, clips)
    given_tracks = model.given_tracks(arguments.tracks) if arguments.tracks else None
    output_format = "json" if arguments.json else "csv" if arguments.csv else "text"
    with ResultPrinter(output_format, among, arguments.threshold) as printer:
        for outcome in _score_clips(model, clips, fps, given_tracks):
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


def _score_clips(
    model: Recogniser, clips: list[Clip], fps: float, given_tracks: GivenTracks | None
) -> Iterator[Recognition | UserError]:
    """Score the clips, and yield each one's result, or the error that prevented it, in order.

    With several processes, each rank scores one clip of every round, and all ranks yield all results.
    """

    def score(round_clips: tuple[Clip, ...]) -> list[Recognition | UserError]:
        """Score this rank's clip of the round. Return a list of its one outcome, or an empty list if it has none."""
        if distributed.rank() >= len(round_clips):
            return []
        # A copy of the clip is scored, so that its frame index is freed afterwards.
        return [model.try_clip(replace(round_clips[distributed.rank()], fps=fps), given_tracks)]

    with progress("recognising", len(clips), "input") as bar:
        for round_clips in batched(clips, distributed.count(), strict=False):
            yield from chain.from_iterable(distributed.gather_from_ranks(partial(score, round_clips)))
            bar.update(len(round_clips))


def _write_attention(
    model: Recogniser, clip: Clip, result: Recognition, among: set[str] | None, arguments: Namespace
) -> None:
    """Write the `--attention` video for one scored clip, showing only the classes in `among` if that is given."""
    from road_aar.report.attention import write_attention

    clip.copies = clip.stored_copies
    if result.lost:
        clip.copies[0].find_all_damage()
    sightings = result.sightings(among, arguments.threshold)
    write_attention(model.model_set, model.seconds, clip, result, sightings, arguments.attention)
    log.info("Wrote %s", arguments.attention)
