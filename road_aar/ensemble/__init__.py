"""Recipes: what to train and how to fuse it."""
