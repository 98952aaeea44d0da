"""Time `predict` on CSV rows that are time spans of one long video, against as many separate short videos.

Run it as `python -m tools.timed_rows MODEL`.
"""

import argparse
import tempfile
from pathlib import Path

from road_aar.cli.messages import table
from tools.footage import PIECE, write_videos
from tools.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        short, long = write_videos(folder, [PIECE, arguments.seconds])
        # The long video has a key frame every PIECE seconds, and the rows start anywhere between them.
        starts = [round(row * (arguments.seconds - PIECE) / arguments.rows, 1) for row in range(arguments.rows)]
        rows = {
            "timed": [f"{long.name},val,Z1-Z2:C,{start},{start + PIECE}" for start in starts],
            "short": [f"short-{row}.mp4,val,Z1-Z2:C,," for row in range(arguments.rows)],
        }
        for row in range(arguments.rows):
            (folder / f"short-{row}.mp4").hardlink_to(short)
        seconds = []
        for name, lines in rows.items():
            (folder / f"{name}.csv").write_text("\n".join(["path,split,activities,start,end", *lines]))
            where = ["--data", folder / f"{name}.csv", "--split", "val", "--out", folder / f"{name}.npz"]
            seconds.append(
                measure("road_aar", "predict", arguments.model.resolve(), *where, "--windows", "middle").seconds
            )
    print(table([["timed rows, s", "short files, s", "ratio"], [*seconds, seconds[0] / seconds[1]]]))


if __name__ == "__main__":
    main()
