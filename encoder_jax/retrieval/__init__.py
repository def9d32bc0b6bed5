"""Vectors on disk, search indexes, BM25 and negative mining."""
