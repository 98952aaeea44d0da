"""Files: atomic writes, downloads, limits, fingerprints and run folders. Nothing here imports torch."""
