"""Copies a text file to UTF-8 with Unix line endings, which DuckDB's strict reader requires."""

import gzip
import shutil
import zlib
from pathlib import Path

from sqlml.core.errors import Error

ENCODING_ADVICE = (
    "Specify its encoding with --encoding (encoding=) when you load it: Windows usually saves "
    'cp1252, and utf-16 for "Unicode text".'
)


def copy_text(path: Path, copy: Path, encoding: str) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rt", encoding=encoding) as text,
            copy.open("w", encoding="utf-8", newline="") as output,
        ):
            output.write(text.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(text, output)
    except UnicodeError as error:
        context = ""
        if isinstance(error, UnicodeDecodeError):
            context = f" near {repr(error.object[max(error.start - 15, 0) : error.end + 10])[1:]}"
        raise Error(f"{path} is not {encoding.upper()} text{context}. {ENCODING_ADVICE}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"Cannot read {path}: {error}") from None
