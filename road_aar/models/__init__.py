"""Action-slot: backbones, the slot head, losses and the saved-model format."""
