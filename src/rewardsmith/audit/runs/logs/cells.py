"""Reads cells of text as numbers, however a spreadsheet wrote them."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rewardsmith.audit.runs.logs.labels import in_order

BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
_TRUE = ["true", "yes", "y", "t", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "no", "n", "f", "falsch", "faux", "falso"]
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_LIST = re.compile(r"\s*(array\(|tensor\()?[\[(]")
_AROUND_NUMBERS = re.compile(r"\b(dtype|device|shape)=(\([^)]*\)|[^,)]*)|[a-z][\w.]*\(|[\[\](),]", re.IGNORECASE)
FIRST_CELLS = 20_000
_LONGEST_LABEL = 1e15  # a float loses the last digits of a longer number, such as a hash or a time in nanoseconds


class NotANumber(ValueError):
    """The cell at `row` holds `text`."""

    def __init__(self, row: int, text: str, is_ambiguous: bool = False) -> None:
        super().__init__(row, text, is_ambiguous)
        self.row, self.text, self.is_ambiguous = row, text, is_ambiguous

    def describe(self, column: str, where: str, rows_before: int = 0) -> str:
        place = f"In {where}, row {rows_before + self.row + 1:,} has {self.text!r:.60} under {column!r}"
        if self.is_ambiguous:
            return f"{place}, which could be read in two ways. Use one decimal mark, and no thousands separator."
        return f"{place}, which is not a number, or true or false. Correct that cell."


class NotAList(NotANumber):
    """The cell at `row` is not a list of numbers like the others."""

    def describe(self, column: str, where: str, rows_before: int = 0) -> str:
        fault = "was shortened when it was saved" if "..." in self.text else "is not a list of numbers like the others"
        return (
            f"In {where}, {self.text!r:.60} under {column!r} {fault}. Save the table as Parquet, or give each number "
            "a column of its own."
        )


def holds_lists(cells: pa.Array) -> bool:
    return any(_LIST.match(text or "") for text in cells[:16].to_pylist())


def as_lists(cells: pa.Array) -> np.ndarray:
    """Return a row of floats for each list, tuple, array or tensor that Python printed, and NaN for a blank."""
    lists: dict[int, list[float]] = {}
    width = 0
    for row, text in enumerate(cells.to_pylist()):
        words = _AROUND_NUMBERS.sub(" ", text or "").lower().replace("true", "1").replace("false", "0").split()
        if not words:
            continue
        try:
            lists[row] = [float(word) for word in words]
        except ValueError:
            raise NotAList(row, text) from None
        if len(words) != (width := width or len(words)):
            raise NotAList(row, text)
    values = np.full((len(cells), width or 1), np.nan)
    for row, numbers in lists.items():
        values[row] = numbers
    return values


def as_codes(cells: pa.Array) -> np.ndarray:
    """Return a number for each cell, which is the same for equal ones, or none if they hold lists or the like."""
    try:
        return pc.dictionary_encode(cells.cast(pa.string()), null_encoding="encode").indices.to_numpy()
    except pa.ArrowException:
        return np.zeros(0, int)


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the decimal mark, if some cell shows it. `1,234` does not."""
    for cells in columns:
        for mark in ".,":
            decimals = pc.match_substring_regex(cells, rf"^\s*[-+−]?[\d.,]*\d[{mark}]\d+([eE][-+]?\d+)?\s*$")
            if pc.any(pc.and_not(decimals, pc.match_substring_regex(cells, _grouped(mark)))).as_py():
                return mark
    return None


def _grouped(separator: str) -> str:
    return rf"^\s*[-+−]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([^{separator}\d]\d*)?\s*$"


def as_numbers(cells: pa.Array, mark: str | None) -> np.ndarray:
    """Return text as floats, with NaN for a blank, and 1 and 0 for true and false."""
    if mark != ",":
        for kind in (pa.float64(), pa.bool_()):
            try:
                pc.cast(cells[:16], kind)  # a cast that fails is slow
                return pc.cast(pc.cast(cells, kind), pa.float64()).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                continue
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(pc.fill_null(cells, ""))), "−", "-")
    text = pc.replace_substring_regex(text, r"(\d)[ \x{a0}\x{202f}'](\d{3})", r"\1\2")
    separator = "." if mark == "," else ","
    ungrouped = pc.replace_substring(text, separator, "")
    text = pc.if_else(pc.match_substring_regex(text, _grouped(separator)), ungrouped, text) if mark else text
    is_mixed = pc.and_(pc.match_substring(text, separator), pc.match_substring_regex(ungrouped, _NUMBER))
    text = pc.replace_substring(text, ",", ".")
    for words, number in ((_TRUE, "1"), (_FALSE, "0"), (BLANKS, None)):
        text = pc.if_else(pc.is_in(text, pa.array(words)), pa.scalar(number, text.type), text)
    is_bad = pc.fill_null(pc.or_(is_mixed, pc.invert(pc.match_substring_regex(text, _NUMBER))), False)
    if (row := pc.index(is_bad, True).as_py()) >= 0:
        raise NotANumber(row, cells[row].as_py(), is_mixed[row].as_py())
    return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)


def keeps_digits(numbers: np.ndarray) -> bool:
    """Return whether labels that were read as floats are still as distinct as they were."""
    return not (np.isfinite(numbers) & (np.abs(numbers) >= _LONGEST_LABEL)).any()


def as_labels(codes: np.ndarray, texts: list[str], mark: str | None) -> tuple[np.ndarray, list[str] | None]:
    """Return the numbers that the coded texts spell or, if they spell none, their ranks and the texts in that order."""
    with suppress(NotANumber):
        if keeps_digits(numbers := as_numbers(pa.array(texts, pa.string()), mark)):
            return numbers[codes], None
    texts = [text.strip() for text in texts]
    ordered = in_order(list(filter(None, dict.fromkeys(texts))))
    ranks = {text: rank for rank, text in enumerate(ordered)}
    return np.array([ranks.get(text, np.nan) for text in texts])[codes], ordered
