"""Turn a user's file into text."""

import os
import re

from gjamclust.errors import InputError
from gjamclust.wording import tell


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a file's text: as UTF-16 if a byte-order mark says so, else as UTF-8 if valid, else as Windows-1252."""
    from charset_normalizer import from_path

    try:
        # One sample of no length leaves the choice to validity alone. Judged as prose, a short table is often refused.
        match = from_path(
            path, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=0, preemptive_behaviour=False
        ).best()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if match is None:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it again as UTF-8.")
    if match.encoding == "cp1252":
        _refuse_mixed(match.raw.decode("utf-8", "surrogateescape"), path)
        tell(f"{path}: read as Windows-1252.")
    return str(match)


def _refuse_mixed(text: str, path: str | os.PathLike[str]) -> None:
    """Refuse a text with both accents in UTF-8 and other bytes, which stand in it as surrogates."""
    if re.search("[\x80-\ud7ff\ue000-\U0010ffff]", text) and (stray := re.search("[\udc80-\udcff]", text)):
        line = 1 + len(re.findall(r"\r\n?|\n", text[: stray.start()]))
        raise InputError(
            f"{path}, line {line}: a character is not in UTF-8, though others in the file are. "
            "Type it again, and save the file as UTF-8."
        )
