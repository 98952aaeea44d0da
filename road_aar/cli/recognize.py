"""`road-aar recognize`."""

import csv
import json
import logging
import sys
from argparse import Namespace
from dataclasses import replace

from road_aar import api
from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.data.clips import find_clips
from road_aar.data.readers.video import READERS
from road_aar.data.video_writer import MOVING
from road_aar.errors import UserError, listing
from road_aar.inference.recognition import Recognition, Sighting
from road_aar.labels.names import matching
from road_aar.runtime.progress import progress
from road_aar.storage.files import require_writable, user_path

log = logging.getLogger(__name__)
Found = list[tuple[Recognition, list[Sighting]]]


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "recognize", recognize)
    add = parser.add_argument
    add(
        "model",
        type=user_path,
        metavar="MODEL",
        help="a saved model, a run folder, the folder of `run`, or a recipe",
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
    add("--attention", type=user_path, metavar="FILE", help="also write an .mp4 or .gif of where the model looks")
    form = parser.add_mutually_exclusive_group()
    options.add_json(form)
    form.add_argument("--csv", action="store_true", help="print CSV, and nothing else, on stdout")
    options.add_precision(parser)


def recognize(arguments: Namespace) -> None:
    """name the activities in videos or frame folders"""
    if arguments.threshold is not None and not 0 <= arguments.threshold <= 1:
        raise UserError(f"--threshold is {arguments.threshold}, but must be from 0 to 1.")
    clips = [clip for path in arguments.videos for clip in find_clips(path, reader=arguments.reader)]
    if arguments.attention:
        _require_one_new_video(arguments, len(clips))
    model = api.load(arguments.model, runs=arguments.runs, precision=arguments.precision, seconds=arguments.segment)
    among = {name for pattern in arguments.find or () for name in matching(pattern, model.classes)} or None
    if arguments.find and not among:
        raise UserError(f"The model has none of those activities. It has {listing(model.classes, 20)}.")
    fps = model.rate(arguments.fps)
    found: Found = []
    faults = []
    try:
        with progress("recognising", len(clips), "input") as bar:
            for clip in clips:
                try:
                    result = model.score_clip(replace(clip, fps=fps))  # the copy takes its index of frames with it
                    found.append((result, result.sightings(among, arguments.threshold)))
                except UserError as error:  # one damaged file does not cost the results of the others
                    faults.append(str(error))
                bar.update()
    finally:
        if found:
            _show(found, among, arguments)
    if faults:
        raise UserError("\n".join(faults))
    if arguments.attention:
        from road_aar.report.attention import write_attention

        write_attention(model.model_set, model.seconds, replace(clips[0], fps=fps), *found[0], arguments.attention)
        log.info("Wrote %s", arguments.attention)


def _require_one_new_video(arguments: Namespace, clips: int) -> None:
    out = arguments.attention
    if clips > 1 or out.suffix.lower() not in MOVING:
        raise UserError("--attention takes one input, and a file that ends in .mp4 or .gif.")
    if out.exists():  # it may be footage
        raise UserError(f"{out} exists. Delete it, or choose another --attention.")
    require_writable(out.parent)


def _show(found: Found, among: set[str] | None, arguments: Namespace) -> None:
    if among:
        found.sort(key=lambda each: -max(score for name, score in each[0].scores.items() if name in among))
        for _, sightings in found:
            sightings.sort(key=lambda each: -each.score)
    if arguments.json:
        say(json.dumps([result.as_json(sightings) for result, sightings in found]))
    elif arguments.csv:
        rows = [
            [_as_text(result.name), *each[:3], f"{each.score:.4f}", each.description]
            for result, sightings in found
            for each in sightings
        ]
        csv.writer(sys.stdout, lineterminator="\n").writerows([["input", *Sighting._fields, "description"], *rows])
    else:
        for result, sightings in found:
            lines = [
                f"  {_clock(each.start)}-{_clock(each.end)}  {each.score:.2f}  {each.activity:8}  {each.description}"
                for each in sightings
            ]
            score, best = max((score, name) for name, score in result.scores.items() if not among or name in among)
            say(
                result.name if result.name.isprintable() else ascii(result.name),
                *(lines or [f"  nothing; the nearest is {best}, at {score:.2f}"]),
            )


def _as_text(cell: str) -> str:
    """A spreadsheet would take a path that starts so for a formula. `./` names the same file."""
    cell = cell.replace("\r", " ")
    return f"./{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
