"""Typed settings, and loading them from YAML files, saved models and overrides."""
