"""Tests whether a score rests on shortcuts."""
