"""Turn pip's installation report into a constraints file of names and versions. `make constraints` runs it."""

import json
import sys
from pathlib import Path


def pins(report: dict) -> list[str]:
    """Return a sorted `name==version` line for each library in pip's installation report.

    The project itself is left out, and so are local version labels such as `+cpu`.
    """
    packages = [entry["metadata"] for entry in report["install"] if not entry["is_direct"]]
    return sorted(f"{package['name'].lower()}=={package['version'].partition('+')[0]}" for package in packages)


if __name__ == "__main__":
    report_file, constraints_file = map(Path, sys.argv[1:])
    constraints_file.write_text("\n".join(pins(json.loads(report_file.read_bytes()))) + "\n")
