"""Hugging Face import and export, without PyTorch."""
