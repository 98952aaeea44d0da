"""The `road-aar search` command."""

import logging
import math
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

from road_aar.cli import options
from road_aar.cli.messages import command
from road_aar.cli.result_printer import CSV_HEADER, as_csv, as_line, json_list_end, json_list_item, printable
from road_aar.errors import UserError, counted, listing
from road_aar.storage import outputs
from road_aar.storage.files import require_writable, user_path

if TYPE_CHECKING:
    from road_aar.archive.cutting import Cutter
    from road_aar.archive.hits import Found, Hit, IndexedInput
    from road_aar.archive.hits_page import Card

log = logging.getLogger(__name__)

_MAX_VIDEOS_WITHOUT_TOP = 500  # Writing more videos than this needs an explicit --top.


def add_command(commands: options.Commands) -> None:
    """Add the `search` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "search", search)
    add = parser.add_argument
    add("index", type=user_path, metavar="INDEX", help="the index folder that `scan` wrote")
    options.add_query_options(parser)
    add(
        "--with",
        action="append",
        default=[],
        dest="together_with",
        metavar="PATTERN",
        help="keep only the segments in which another activity that matches this pattern also happens. If "
        "repeated, every pattern must be matched",
    )
    add(
        "--min-duration",
        type=float,
        default=0,
        metavar="SECONDS",
        help="keep only the hits that last at least this long (default: %(default)s)",
    )
    add("--top", type=int, metavar="K", help="keep only the K hits with the highest scores (default: all hits)")
    add(
        "--unsure",
        action="store_true",
        help="with --top: find the K single segments whose scores are nearest to the threshold, on either side of "
        "it, for example to label them",
    )
    add("--cut", type=user_path, metavar="DIR", help="write each hit to this folder as an MP4 video")
    add(
        "--margin",
        type=float,
        default=2,
        metavar="SECONDS",
        help="how much footage to include before and after each hit in the videos of --cut and --html (default: "
        "%(default)s)",
    )
    add(
        "--html",
        type=user_path,
        metavar="FILE",
        help="write an HTML page that shows the hits. Their videos go to the folder of --cut, or else to a folder "
        "beside the page",
    )
    add(
        "--label-studio",
        type=user_path,
        metavar="DIR",
        help="write the hits to this folder as Label Studio tasks, with the model's predictions already ticked",
    )


def search(arguments: Namespace) -> None:
    """Find activities in an index without running a model, and print the hits, cut them out or export them to label."""
    from road_aar.archive.index import Index
    from road_aar.archive.searching import Query, search_index

    query = Query(
        find=arguments.find,
        together_with=arguments.together_with,
        threshold=arguments.threshold,
        min_duration=arguments.min_duration,
        top=arguments.top,
        unsure=arguments.unsure,
    )
    index = Index.open(arguments.index)
    found = search_index(index, query, every_input=arguments.json and query.behaves_like_recognize)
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
    """Format one input as text: its name, then a line for each hit, with the date and time of recording if known."""
    lines = (as_line(hit.sighting) + (f"  ({hit.recorded:%Y-%m-%d %H:%M:%S})" if hit.recorded else "") for hit in hits)
    return "\n".join([printable(source.input), *lines, ""])


def _print_json(found: Found) -> None:
    """Print the search results as a JSON list with one entry per input, including the boxes of each hit's agents."""
    from road_aar.archive.hits import add_details

    listed = list(found.by_input())
    add_details(found.index, [hit for _, hits in listed for hit in hits], peaks=False)
    for number, (source, hits) in enumerate(listed):
        entry = {
            "input": source.input,
            "activities": [hit.sighting.as_json(hit.agents) for hit in hits],
            "lost": [{"start": start, "end": end} for start, end in source.lost_stretches],
            "recorded": source.recorded.isoformat() if source.recorded else None,
        }
        sys.stdout.write(json_list_item(entry, number))
    sys.stdout.write(json_list_end(len(listed)))


def _write_files(found: Found, arguments: Namespace) -> None:
    """Write the files that `--cut`, `--html` and `--label-studio` ask for.

    A hit whose video cannot be written adds a message to `found.faults`, and does not stop the others.
    """
    from road_aar.archive import label_studio

    if not 0 <= arguments.margin < math.inf:
        raise UserError(f"--margin is {arguments.margin}, but must be 0 seconds or more.")
    if len(found.hits) > _MAX_VIDEOS_WITHOUT_TOP and not arguments.top:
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
    """Cut a video for each hit and, with `--html`, write the page that shows them. Failures are added to `faults`."""
    from road_aar.archive import hits_page
    from road_aar.archive.cutting import for_each_hit

    def card(cutter: Cutter, hit: Hit) -> Card:
        """Cut the hit's video, and return its path with a thumbnail, which is empty unless a page is written."""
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
