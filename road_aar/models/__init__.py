"""The video models: backbones, heads, losses and the saved-model format."""
