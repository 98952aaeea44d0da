"""`road-aar search`."""

import json
import logging
import math
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

from road_aar.cli import options
from road_aar.cli.messages import command
from road_aar.cli.result_printer import CSV_HEADER, as_csv, as_line, printable
from road_aar.errors import UserError, counted, listing
from road_aar.storage import outputs
from road_aar.storage.files import require_writable, user_path

if TYPE_CHECKING:
    from road_aar.archive.cutting import Cutter
    from road_aar.archive.hits import Found, Hit, IndexedInput
    from road_aar.archive.hits_page import Card

log = logging.getLogger(__name__)

_MOST_UNASKED = 500  # videos that are written without --top


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "search", search)
    add = parser.add_argument
    add("index", type=user_path, metavar="INDEX", help="the folder that `scan` wrote")
    options.add_question(parser)
    add(
        "--with",
        action="append",
        default=[],
        dest="together_with",
        metavar="PATTERN",
        help="only while another activity that fits this happens too. If it is repeated, all must",
    )
    add("--min-duration", type=float, default=0, metavar="SECONDS", help="only hits that last this long")
    add("--top", type=int, metavar="K", help="only the K surest hits")
    add("--unsure", action="store_true", help="with --top: the K moments whose scores are nearest to the threshold")
    add("--cut", type=user_path, metavar="DIR", help="write each hit as a video")
    add("--margin", type=float, default=2, metavar="SECONDS", help="before and after a hit (default: %(default)s)")
    add("--html", type=user_path, metavar="FILE", help="write a page of the hits, with their videos")
    add("--label-studio", type=user_path, metavar="DIR", help="write the hits as tasks, with the predictions ticked")


def search(arguments: Namespace) -> None:
    """find activities in an index, with no model; cut them, show them, or send them for labelling"""
    from road_aar.archive.index import Index
    from road_aar.archive.searching import Query, search_index

    names = ("find", "together_with", "threshold", "min_duration", "top", "unsure")
    query, index = Query(*(getattr(arguments, name) for name in names)), Index.open(arguments.index)
    found = search_index(index, query, every_input=arguments.json and query.is_as_recognize)
    if arguments.cut or arguments.html or arguments.label_studio:
        _write_files(found, arguments)
    if arguments.json:
        _print_json(found)
    else:
        sys.stdout.write(CSV_HEADER if arguments.csv else "")
        for source, hits in found.by_input():
            sightings = (hit.sighting for hit in hits)
            sys.stdout.write(as_csv(source.input, sightings) if arguments.csv else _as_text(source, hits))
    sys.stdout.flush()
    log.info(
        "%s in %s.", counted(len(found.hits), "moment" if query.unsure else "hit"), counted(found.searched, "input")
    )
    if failures := index.failures():
        log.warning("The scan could not score all of %s.", listing(map(printable, failures), 3))
    if found.faults:
        raise UserError("\n".join(dict.fromkeys(found.faults)))


def _as_text(source: IndexedInput, hits: Iterable[Hit]) -> str:
    lines = (as_line(hit.sighting) + (f"  ({hit.recorded:%Y-%m-%d %H:%M:%S})" if hit.recorded else "") for hit in hits)
    return "\n".join([printable(source.input), *lines, ""])


def _print_json(found: Found) -> None:
    from road_aar.archive.hits import add_details

    listed = list(found.by_input())
    add_details(found.index, [hit for _, hits in listed for hit in hits], peaks=False)
    sys.stdout.write("[")
    for number, (source, hits) in enumerate(listed):
        entry = {
            "input": source.input,
            "activities": [hit.sighting.as_json(hit.agents) for hit in hits],
            "lost": [{"start": start, "end": end} for start, end in source.lost_stretches],
            "recorded": source.recorded and source.recorded.isoformat(),
        }
        sys.stdout.write(f"{',' if number else ''}{json.dumps(entry)}\n")
    sys.stdout.write("]\n")


def _write_files(found: Found, arguments: Namespace) -> None:
    from road_aar.archive import label_studio

    if not 0 <= arguments.margin < math.inf:
        raise UserError(f"--margin is {arguments.margin}, but must be 0 seconds or more.")
    if len(found.hits) > _MOST_UNASKED and not arguments.top:
        raise UserError(f"There are {len(found.hits):,} hits, and each would be a video. Say how many with --top.")
    if arguments.html:
        outputs.require_replaceable(arguments.html, outputs.HITS_PAGE)
    if folder := arguments.label_studio:
        label_studio.require_replaceable_tasks(folder)
    hits = found.surest_first()
    if arguments.cut or arguments.html:
        _write_videos(hits, found.faults, arguments)
    if folder:
        count = label_studio.write_tasks(found.index, hits, folder, found.faults)
        log.info("Wrote %s, with %s. docs/search.md says how Label Studio opens it.", folder, counted(count, "task"))
        log.info("Next, with its export: %s", command("import-labels", "export.json", "--out", "clips.csv"))


def _write_videos(hits: list[Hit], faults: list[str], arguments: Namespace) -> None:
    from road_aar.archive import hits_page
    from road_aar.archive.cutting import for_each_hit

    def card(cutter: Cutter, hit: Hit) -> Card:
        picture = hits_page.thumbnail(cutter, hit) if arguments.html else b""
        return hits_page.Card(cutter.cut_hit(hit, arguments.margin, folder), picture)

    folder = arguments.cut or arguments.html.with_name(f"{arguments.html.stem}_videos")
    require_writable(folder)
    cards = for_each_hit(hits, card, faults)
    log.info("Wrote %s, with %s.", folder, counted(len(cards), "video"))
    if arguments.html:
        question = " or ".join(arguments.find) or "All activities"
        question += "".join(f", with {pattern}" for pattern in arguments.together_with)
        order = "least sure" if arguments.unsure else "surest"
        hits_page.write_page(cards, f"{question}: the {order} first", arguments.html)
        log.info("Wrote %s", arguments.html)
