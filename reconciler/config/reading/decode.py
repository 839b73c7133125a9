"""Turn a file's bytes into text with Unix line ends, or refuse the file by name."""

import io
import json

from reconciler.model.diagnostics import Origin, refusal


def decode(content: bytes, file: str, code: str = "encoding") -> str:
    """Read UTF-8, UTF-16 or UTF-32, by the rule that YAML and JSON share. `code` is the code of the refusal."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as problem:
        line = problem.object.count(b"\n", 0, problem.start) + 1
        byte, encoding = problem.object[problem.start], problem.encoding.upper()
        message = f"byte 0x{byte:02x} is not valid {encoding}; save the file as UTF-8"
        raise refusal(code, message, Origin(file, line)) from None


def decode_spreadsheet(content: bytes, file: str, code: str = "encoding") -> str:
    """Read what Excel and PowerShell export: any encoding with a byte-order mark, else UTF-8, else Windows-1252."""
    from bs4 import UnicodeDammit  # Slow to import, and `validate` never needs it.

    # For no bytes at all, it would log that some could not be decoded.
    decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
    text = io.StringIO(decoded.unicode_markup, newline=None).read()
    if decoded.contains_replacement_characters or "\0" in text:
        message = "the file is not UTF-8, Windows-1252, or UTF-16 with a byte-order mark; save it as UTF-8"
        raise refusal(code, message, Origin(file))
    return text
