"""Imports pytorchvideo with a workaround. Import its names from here, never directly.

Its dependency fvcore calls `torch.jit.script` at import time, and torch no longer has that function. fvcore uses it
for two focal losses, which work the same without it. A stub is patched in during this import only, so the user's
program finds torch unchanged.
"""

from unittest.mock import patch

with patch("torch.jit.script", lambda function: function, create=True):
    from pytorchvideo.models.hub import x3d_m
    from pytorchvideo.models.x3d import SqueezeExcitation, create_x3d

__all__ = ["SqueezeExcitation", "create_x3d", "x3d_m"]
