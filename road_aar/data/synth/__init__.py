"""Synthetic crossroads scenes in TACO's layout."""
