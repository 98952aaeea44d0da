"""File handling: atomic writes, downloads, input limits, fingerprints and run folders. Nothing here imports torch."""
