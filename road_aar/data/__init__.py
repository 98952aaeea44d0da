"""Datasets, clips, frames and windows. No torch."""
