"""Cloud TPU slices: their shapes, compiling for one ahead of time, and launching a run on one."""
