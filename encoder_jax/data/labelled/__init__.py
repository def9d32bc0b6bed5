"""Labelled data: a reader turns a file into rows, and `columns` turns rows into examples."""
