"""What only video models need for training."""
