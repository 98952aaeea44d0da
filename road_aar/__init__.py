"""Atomic activity recognition in driving video."""

__version__ = "0.1.0"
