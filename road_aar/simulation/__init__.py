"""A simulated junction, rendered as synthetic clips in TACO's layout."""
