"""Heads, which turn a backbone's features into class scores."""
