import sys

from road_aar.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
