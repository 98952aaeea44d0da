"""A traffic simulator that produces synthetic clips in TACO's layout, and simulated detections for the track model."""
