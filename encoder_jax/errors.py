"""The failures that the command line reports without a traceback."""


class UserError(ValueError):
    """A mistake in a file, flag or setting. The message names it and the fix. Exit status 2."""


class RunError(RuntimeError):
    """A run cannot go on: it diverged, the disk is full, or a host is missing. Exit status 1."""


class Diverged(RunError):
    """The loss, a gradient or a weight is not finite."""

    @property
    def what(self) -> str:
        """The first sentence, without the advice."""
        return str(self).partition(". ")[0] + "."
