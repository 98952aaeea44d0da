"""Datasets, clips, frame readers and window sampling. Nothing here imports torch."""
