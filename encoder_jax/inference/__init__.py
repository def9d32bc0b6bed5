"""Running a trained model on text."""
