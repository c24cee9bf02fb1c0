"""The text of a user's file."""

import os

from gjamclust.errors import InputError
from gjamclust.wording import tell


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-16 if a byte-order mark says so, else UTF-8 if it is valid, else Windows-1252."""
    from charset_normalizer import from_path

    try:
        # Samples of no length leave the choice to validity alone. Judged as prose, a short table is often refused.
        match = from_path(
            path, cp_isolation=["utf_8", "utf_16", "cp1252"], chunk_size=0, preemptive_behaviour=False
        ).best()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if match is None:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it again as UTF-8.")
    if match.encoding == "cp1252":
        tell(f"{path}: read as Windows-1252.")
    return str(match)
