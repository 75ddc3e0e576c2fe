"""Reads a text file in blocks of complete lines."""

import codecs
import io
from collections.abc import Iterator

from ...storage import limits
from ..sources import Source

BLOCK_BYTES = 8 * limits.MEBIBYTE
LEADING_COMMENTS = r"\s*(?:(?:#|//|```)[^\n]*\n\s*)*"  # that may precede JSON


def is_comment_line(line: str) -> bool:
    """Return whether `line` is empty, a comment, or a Markdown code fence."""
    return not line.strip() or line.startswith(("# ", "//", "```"))


def iter_line_blocks(source: Source, encoding: str, max_line_length: int = limits.MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Yield blocks of text that each end with a line feed. Bytes that are invalid in `encoding` become U+FFFD."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
    size, offset, remainder = source.stream.seek(0, io.SEEK_END), 0, ""
    while offset < size:
        source.stream.seek(offset)  # another pass over the file may be under way
        content = source.stream.read(min(BLOCK_BYTES, size - offset))
        size = size if content else offset  # the file has shrunk
        is_last = offset + len(content) >= size
        text = remainder + decoder.decode(content, final=is_last)
        text = text if offset else text.removeprefix("\ufeff")
        offset += len(content)
        block_end = text.rfind("\n") + 1
        if not is_last and (quote_index := text.rfind('"', max(block_end - 4096, 0), block_end)) >= 0:
            # A quoted cell may span lines, so an unterminated one is deferred to the next block.
            line_start = text.rfind("\n", 0, quote_index) + 1
            block_end = line_start if line_start and text.count('"', line_start, block_end) % 2 else block_end
        remainder = text[block_end:]
        if len(remainder) > max_line_length:
            raise limits.LimitError(f"{source.name} has a line over the limit of {max_line_length:,} characters")
        # The last line of a truncated file may look complete although its last number lacks digits.
        if is_last and remainder and not source.truncation_error:
            yield text + "\n"
        elif block_end:
            yield text[:block_end]
