"""Scores files, metrics and the submission. No torch."""
