"""Reads a file in the encodings that spreadsheets save: UTF-8, UTF-16 with its mark, or a code page."""

import codecs
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

_BLOCK_BYTES = 1 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_ANY_CODE_PAGE = "latin-1"  # they all agree on digits and delimiters, so a wrong guess only misspells a label


@dataclass(frozen=True)
class TextFile:
    """A file of text, which may be compressed."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def open_as_utf8(self) -> pa.NativeFile:
        return pa.transcoding_input_stream(pa.input_stream(str(self.path)), self._encoding, "utf-8")

    @cached_property
    def _encoding(self) -> str:
        decoder = codecs.getincrementaldecoder("utf-8")()
        with pa.input_stream(str(self.path)) as stream:
            block = stream.read(_BLOCK_BYTES)
            if marked := next((name for mark, name in _MARKS.items() if block.startswith(mark)), None):
                return marked
            try:
                while block:
                    decoder.decode(block)
                    block = stream.read(_BLOCK_BYTES)
            except UnicodeDecodeError:
                return _ANY_CODE_PAGE
        return "utf-8"
