"""Text encoding detection."""

import codecs

import chardet

from ...transit.errors import ConfigError, DataError

SAMPLE_BYTES = 1_000_000
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252"]
# Nearly any bytes are valid cp1252, so chardet names it with a confidence below this when nothing fits.
MIN_CONFIDENCE = 0.004
MIN_CONFIDENCE_RATIO = 2.0  # the best candidate's confidence over the next one's


def get_codec_name(encoding: str) -> str:
    """Return Python's canonical name for the text encoding `encoding`, or raise ConfigError."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ConfigError(f"--encoding {encoding} is not a known encoding, such as utf-8, gbk or cp1252") from None
    return codecs.lookup(encoding).name


def detect_encoding(name: str, head: bytes, allow_guess: bool = False) -> str | None:
    """Return the codec for the file `name`, which starts with `head`, or None if it is not text.

    Where chardet has no clear choice, raise DataError, or with `allow_guess` return its first candidate.
    """
    best, *others = chardet.detect_all(head, ignore_threshold=True, include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES)
    min_confidence = max([MIN_CONFIDENCE, *(MIN_CONFIDENCE_RATIO * other["confidence"] for other in others)])
    if (encoding := best["encoding"]) and best["confidence"] < min_confidence and not allow_guess:
        raise DataError(f"{name} is not UTF-8; name its encoding with --encoding, such as gbk or cp1252")
    return encoding and get_codec_name("utf-8" if encoding == "ascii" else encoding)
