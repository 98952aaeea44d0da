"""Time the audit that precedes training, on a simulated disk that takes 5 ms to open a file. See docs/speed.md."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from road_aar.data import audit
from road_aar.data.datasets.taco import TacoDataset
from road_aar.simulation.write_dataset import synthesise


def main() -> None:
    looks_whole = audit._looks_whole

    def slowly(path: str) -> bool:
        """Check a file as the audit does, after a delay of 5 ms."""
        time.sleep(0.005)
        return looks_whole(path)

    with tempfile.TemporaryDirectory() as folder, patch.object(audit, "_looks_whole", slowly):
        root = synthesise(Path(folder) / "data", clips=(128, 1, 1), size=(16, 48)).root

        def seconds(cache: str) -> float:
            """Return the seconds that auditing the train split takes, with the cache in the subfolder `cache`."""
            start = time.perf_counter()
            with patch.object(audit, "user_cache_path", lambda _: Path(folder) / cache):
                assert not audit.damaged_files(TacoDataset(root), "train")
            return time.perf_counter() - start

        with patch.object(audit, "on_disk", lambda work, clips: list(map(work, clips))):
            one_thread = seconds("other")
        first, again = seconds("cache"), seconds("cache")
    print(
        f"one thread {one_thread:.1f} s; the product {one_thread / first:.0f}x as fast, then {one_thread / again:.0f}x"
    )


if __name__ == "__main__":
    main()
