"""Augmentations. They change a batch in place, on the training device."""
