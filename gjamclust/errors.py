"""The errors that end in one message and no traceback."""


class GjamclustError(Exception):
    """A failure whose message tells the user all they need. The command line exits with status 1."""


class InputError(GjamclustError, ValueError):
    """Bad input. The message names the file, the place and the remedy. The command line exits with status 2."""
