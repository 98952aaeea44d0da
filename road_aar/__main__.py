"""The entry point of `python -m road_aar`, which is the same as the `road-aar` command."""

import sys

from road_aar.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
