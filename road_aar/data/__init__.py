"""Datasets in TACO's layout: split files, clips, frames and windows. No torch."""
