"""An HTML page of search hits, each with a thumbnail and a video player. It needs no network and runs no script."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import ImageDraw

from road_aar.archive.cutting import Cutter
from road_aar.archive.hits import Hit
from road_aar.inference.recognition import clock
from road_aar.report.crossroads import COLOURS
from road_aar.report.sheet import encoded
from road_aar.report.templates import data_url, write_from_template
from road_aar.storage.outputs import signature

_WIDTH = 480  # Thumbnails are this many pixels wide.


class Card(NamedTuple):
    """What the page shows for one hit: the path of its cut video, and its thumbnail."""

    video: Path
    thumbnail: bytes  # a JPEG


def thumbnail(cutter: Cutter, hit: Hit) -> bytes:
    """Return a JPEG of one frame of the hit, with a box around each agent that is tracked at that time.

    The frame is from the middle of the longest agent track or, without agents, from the middle of the peak segment.
    """
    boxes = max((agent.boxes for agent in hit.agents), key=len, default=None)
    time = boxes[len(boxes) // 2].time if boxes else float(np.mean(hit.peak_times))
    picture = cutter.picture(time)
    picture = picture.resize((_WIDTH, max(1, round(_WIDTH * picture.height / picture.width))))
    scale = np.divide(picture.size, cutter.source.size[::-1])
    for agent in hit.agents:
        if (corners := agent.box_at(time)) is not None:
            ImageDraw.Draw(picture).rectangle((corners * np.tile(scale, 2)).tolist(), outline=COLOURS[0], width=2)
    return encoded(picture, "JPEG", quality=80)


def write_page(cards: Sequence[tuple[Hit, Card]], question: str, out: Path) -> None:
    """Write the HTML page of the hits to `out`, with `question` as its heading.

    The thumbnails are embedded in the page, and the videos are linked by paths relative to it.
    """
    entries = [
        {
            "hit": hit,
            "times": f"{clock(hit.sighting.start)} to {clock(hit.sighting.end)}",
            "video": quote(Path(os.path.relpath(card.video.resolve(), out.resolve().parent)).as_posix()),
            "thumbnail": data_url(card.thumbnail, "jpeg"),
        }
        for hit, card in cards
    ]
    write_from_template(__package__, "hits.html", out, entries=entries, question=question, made_by=signature("search"))
