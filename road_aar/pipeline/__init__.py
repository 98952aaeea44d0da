"""Whole workflows: planning and running a recipe, running a sweep, and recognising activities in footage."""
