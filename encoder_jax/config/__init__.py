"""Presets, overrides, and the checked settings of a run."""
