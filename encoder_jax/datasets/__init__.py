"""Labelled and retrieval data: what the columns and labels of a file mean."""
