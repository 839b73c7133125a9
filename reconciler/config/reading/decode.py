"""Decode a file's bytes as editors save them."""

import codecs

from reconciler.model.diagnostics import Origin, refusal

# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    if len(content) > 1 and content[:2].count(0) == 1:
        return "utf-16-le" if content[0] else "utf-16-be"
    return "utf-8"


def decode(content: bytes, file: str, fallback: str | None = None) -> str:
    """The text, with plain line ends. `fallback` is the encoding of a file that has no mark and is not UTF-8."""
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as problem:
        if not fallback or encoding != "utf-8":
            line = content[: problem.start].decode(encoding, "replace").count("\n") + 1
            name = encoding.upper().removesuffix("-SIG")
            message = f"byte 0x{problem.object[problem.start]:02x} is not valid {name}; save the file as UTF-8"
            raise refusal("encoding", message, Origin(file, line)) from None
        text = content.decode(fallback, "replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` keep their marks.
    return text.replace("\n\ufeff", "\n")
