"""Argument parsing and messages. Torch is imported only by the commands that run a model."""
