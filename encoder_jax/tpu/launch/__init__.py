"""Creates a Cloud TPU slice, runs a job on it, and deletes it."""
