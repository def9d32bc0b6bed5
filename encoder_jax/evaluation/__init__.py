"""Scores a model on labelled data, and asks what the score rests on."""
