"""Video augmentations, which modify a batch in place on the training device."""
