"""The errors that end in one message and no traceback."""


class GjamclustError(Exception):
    """A failure whose message tells the user all they need. The command line exits with status 1."""


class InputError(GjamclustError, ValueError):
    """Bad input. The message names the file, the place and the remedy. The command line exits with status 2."""


def out_of_memory(error: MemoryError) -> GjamclustError:
    """Return the message for a failed allocation, with its size if NumPy gave one."""
    detail = f" ({str(error).partition(' for an array')[0]})" if str(error) else ""
    return GjamclustError(f"Out of memory{detail}. Give the job more memory, or use fewer --jobs, sites or species.")
