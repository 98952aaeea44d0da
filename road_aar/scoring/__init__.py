"""Scores files, metrics and the challenge's submission. This package does not import torch."""
