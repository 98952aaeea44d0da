"""Time a sweep of four heads on one frozen backbone against a sweep of one: `python -m tools.sweep_speed`.

Each sweep starts with an empty feature cache, and runs on synthetic clips. See docs/speed.md.
"""

import argparse
import tempfile
from pathlib import Path

import yaml

from road_aar.cli.messages import table
from road_aar.simulation.write_dataset import synthesise
from tools.measure import measure

OPTIONS = ("factorised_slots", "factorised_places", "fourier_positions", "attention_mass")
HEADS = {
    "ours": {"head": dict.fromkeys(OPTIONS, True)},
    "official": {"head": dict.fromkeys(OPTIONS, False)},
    "narrow": {"head": {"width": 128}},
    "pooled": {"head": {"kind": "pooled"}},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="vjepa2_l")
    parser.add_argument("--clips", type=int, default=32, help="the number of train clips; val has a quarter as many")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data = synthesise(folder / "data", clips=(arguments.clips, arguments.clips // 4, 1), frames=8).root
        settings = ["input.size=[64,192]", "input.frames=8", *arguments.overrides]
        for count in (1, 4):
            (folder / "rows.yaml").write_text(yaml.safe_dump(dict(list(HEADS.items())[:count]), sort_keys=False))
            options = ["--data", data, "--out", folder / f"of-{count}", "--rows", folder / "rows.yaml", "--seeds", 1]
            cache = f"cache.folder={folder / f'cache-{count}'}"
            results.append(measure("road_aar", "sweep", arguments.config, *options, *settings, cache))
    one, four = results
    header = ["one head, s", "four heads, s", "ratio", "one head, GB", "four heads, GB"]
    print(table([header, [one.seconds, four.seconds, four.seconds / one.seconds, one.gigabytes, four.gigabytes]]))


if __name__ == "__main__":
    main()
