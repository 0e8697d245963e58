"""Reads a CSV file once, into a temporary file for each column."""

import codecs
import csv
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rewardsmith.audit.runs.logs.cells import (
    FIRST_CELLS,
    NotANumber,
    as_codes,
    as_labels,
    as_lists,
    as_numbers,
    decimal_mark,
    holds_lists,
)
from rewardsmith.audit.runs.logs.table import LABELS, ROLES, ColumnStore, find_roles, plain_name
from rewardsmith.core.errors import RewardsmithError

_DELIMITERS = ",;\t|"
_HEAD_BYTES, _HEAD_LINES = 1 << 20, 50
_BLOCK_BYTES, _KEPT_IN_MEMORY = 4 << 20, 1 << 20


def read_csv(path: Path, given: Mapping[str, str], cleanup: ExitStack) -> ColumnStore:
    """Return the file's columns, which last until `cleanup` closes."""
    offset, delimiter, names = _header(path, given)
    roles = find_roles(names, given, str(path))
    codes: dict[str, dict[str, int]] = {roles[role]: {} for role in LABELS if role in roles}
    files = {name: cleanup.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)) for name in names}  # noqa: SIM115
    faults: dict[str, str] = {}
    rows, mark, head = 0, None, dict[str, pa.Array]()
    for batch in _batches(path, offset, delimiter, names):
        head = head if rows else {name: batch[name][:FIRST_CELLS] for name in names}
        mark = mark or decimal_mark(batch[name] for name in sorted(names, key=lambda name: name != roles["reward"]))
        for name in names:
            if name in codes:
                encoded, known = pc.dictionary_encode(batch[name]), codes[name]
                seen = np.array([known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()], float)
                _spill(seen[encoded.indices.to_numpy()], files[name], path)
            elif name not in faults:
                try:
                    _spill(as_numbers(batch[name], mark), files[name], path)
                except NotANumber as error:  # it matters only if the column is used
                    faults[name] = error.describe(name, str(path), rows)
        rows += len(batch)

    def labels(name: str) -> tuple[np.ndarray, list[str] | None]:
        if name in faults:  # its text was not kept
            texts = pa.chunked_array([batch[name] for batch in _batches(path, offset, delimiter, names)])
            encoded = pc.dictionary_encode(texts.combine_chunks())
            return as_labels(encoded.indices.to_numpy(), encoded.dictionary.to_pylist(), mark)
        files[name].seek(0)
        values = np.frombuffer(files[name].read())
        return as_labels(values.astype(np.int32), list(codes[name]), mark) if name in codes else (values, None)

    def lists(name: str, some: np.ndarray | None) -> np.ndarray:
        """Lists are slow to parse and few are needed, so those are fetched from the file again."""
        wanted, places = np.unique(np.arange(rows) if some is None else some, return_inverse=True)
        first, cells = 0, []
        for batch in _batches(path, offset, delimiter, names):
            low, high = np.searchsorted(wanted, [first, first + len(batch)])
            cells.append(batch[name].take(wanted[low:high] - first))
            first += len(batch)
        try:
            values = as_lists(pa.chunked_array(cells))[places]
        except NotANumber as error:
            raise RewardsmithError(error.describe(name, str(path))) from None
        if some is None and values.shape[1] > 1:
            raise RewardsmithError(f"The column {name!r} of {path} holds lists. Give it one number in each row.")
        return values.ravel() if some is None else values

    def numbers(name: str, some: np.ndarray | None = None) -> np.ndarray:
        if name in faults and holds_lists(head[name]):
            return lists(name, some)
        if name in faults:
            raise RewardsmithError(faults[name])
        return labels(name)[0][slice(None) if some is None else some]

    return ColumnStore(str(path), names, rows, numbers, labels, lambda name: as_codes(head[name]))


def _spill(values: np.ndarray, file: IO[bytes], source: Path) -> None:
    try:
        file.write(values.data)
        file.flush()
    except OSError as error:
        raise RewardsmithError(
            f"Reading {source} takes about as much room again in {tempfile.gettempdir()}: {error.strerror}. Free some "
            "space there, or name another folder in the environment variable TMPDIR."
        ) from error


def _opened(path: Path) -> pa.NativeFile:
    """Bytes that are not UTF-8 are spelled out, so a code page's labels stay apart and its numbers are read."""
    decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
    return pa.TransformInputStream(pa.input_stream(str(path)), lambda block: decode(block, not len(block)).encode())


def _header(path: Path, given: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """Return where the rows begin, their delimiter and their headings. The header is the line that names most roles."""
    with _opened(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if not head.strip():
        raise RewardsmithError(f"{path} is empty.")
    if b"\0" in head:
        raise RewardsmithError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.")
    rewards = {plain_name(given["reward"])} if "reward" in given else set(ROLES["reward"])
    known = {*map(plain_name, given.values()), *(alias for aliases in ROLES.values() for alias in aliases)}
    found, widest, offset = [], list[str](), 0
    for line in head.splitlines(keepends=True)[:_HEAD_LINES]:
        offset += len(line)
        for delimiter in _DELIMITERS:
            text = line.decode("utf-8-sig", errors="replace").strip("\r\n")
            cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]
            widest = max(widest, cells, key=len)
            if rewards & (plain := set(map(plain_name, cells))):
                found.append(((len(known & plain), len(cells), -offset), delimiter, cells))
    if not found:
        raise RewardsmithError(
            f"{path} has no column {given.get('reward', 'reward')!r}. Its first row has: {', '.join(widest):.300}. "
            'Say which column is the reward with columns={"reward": NAME} (--column reward=NAME).'
        )
    (_, _, offset), delimiter, cells = max(found)
    names = [cell or f"(column {number})" for number, cell in enumerate(cells, 1)]
    if twice := [name for at, name in enumerate(names) if plain_name(name) in map(plain_name, names[:at])]:
        raise RewardsmithError(f"{path} has two columns named {twice[0]!r}. Rename or remove one.")
    return -offset, delimiter, names


def _batches(path: Path, offset: int, delimiter: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the rows as text, without the blank ones."""
    ragged = []

    def on_ragged_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"\x1a{delimiter}'):
            return "skip"
        ragged.append(f"has {row.actual_columns} cells where the header has {len(names)}: {row.text!r:.80}")
        return "error"

    reading = pa.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False)
    parsing = pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row)
    converting = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        with _opened(path) as stream:
            stream.read(offset)
            for batch in pa.csv.open_csv(stream, reading, parsing, converting):
                filled = None
                for cells in batch.columns:
                    here = pc.greater(pc.binary_length(pc.ascii_trim_whitespace(cells)), 0)
                    if pc.all(filled := here if filled is None else pc.or_(filled, here)).as_py():
                        break
                yield batch if pc.all(filled).as_py() else batch.filter(filled)
    except pa.ArrowInvalid as error:
        if ragged:
            raise RewardsmithError(f"A row of {path} {ragged[0]}. Complete it, or remove it.") from None
        if "Empty CSV" not in str(error):
            raise RewardsmithError(f"Cannot read {path} as CSV in UTF-8: {error}") from None
