"""Reads Parquet files, the folder that `rs.record` writes, and data frames."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq

from rewardsmith.audit.runs.logs.cells import (
    FIRST_CELLS,
    NotANumber,
    as_codes,
    as_labels,
    as_lists,
    as_numbers,
    decimal_mark,
    holds_lists,
    keeps_digits,
)
from rewardsmith.audit.runs.logs.table import ColumnStore
from rewardsmith.audit.runs.recording import FORMAT_KEY, VERSION
from rewardsmith.core.errors import RewardsmithError

_BLANK_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(files: Sequence[Path], source: Path) -> ColumnStore:
    """Return the columns of the files that make up `source`. One that lacks a column is blank there."""
    name, schemas = str(source), []
    for file in files:
        try:
            schemas.append(pq.read_schema(file))
        except (pa.ArrowException, OSError) as error:
            raise RewardsmithError(f"Cannot read {file} as Parquet: {error} Restore it, or remove it.") from None
    versions = [int((schema.metadata or {}).get(FORMAT_KEY, 0)) for schema in schemas]
    if max(versions) > VERSION:
        raise RewardsmithError(
            f"{name} has recording format {max(versions)}, and this release reads up to {VERSION}. Upgrade rewardsmith."
        )
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise RewardsmithError(f"The files in {name} do not make one table: {error}") from None
    is_ours = all(versions)
    partitions = [{} if is_ours else _partition(file.relative_to(source), schema) for file in files]
    for column in dict.fromkeys(column for cells in partitions for column in cells):
        schema = schema.append(pa.field(column, pa.string()))
    dataset = pa.dataset.FileSystemDataset.from_paths(
        [str(file.absolute()) for file in files],
        schema=schema,
        format=pa.dataset.ParquetFileFormat(),
        filesystem=pa.fs.LocalFileSystem(),
        partitions=list(map(_all_equal, partitions)),
    )
    return _store(dataset, name, is_ours)


def _partition(path: Path, stored: pa.Schema) -> dict[str, str]:
    """Return the cells that folders such as `run=3` hold for a file, which `partition_cols=` leaves out of it."""
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder)
    cells = {unquote(column): unquote(cell) for column, cell in pairs}
    return {column: cell for column, cell in cells.items() if column not in stored.names and cell != _BLANK_PARTITION}


def _all_equal(cells: Mapping[str, str]) -> pc.Expression:
    return reduce(and_, (pc.field(column) == cell for column, cell in cells.items()), pc.scalar(True))


def read_frame(frame: Any, name: str = "the table") -> ColumnStore:
    """Return the columns of a pandas or Polars data frame, an Arrow table, or a dict of arrays."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise RewardsmithError(f"Cannot read {name}: {error}. Give each column one type and one name.") from None
    return _store(pa.dataset.dataset(table), name, is_ours=False)


def _store(dataset: pa.dataset.Dataset, where: str, is_ours: bool) -> ColumnStore:
    paths = {".".join(path): path for path in _leaves(dataset.schema)}
    rows = dataset.count_rows()

    def parts(name: str) -> Iterator[tuple[int, pa.Array]]:
        first = 0
        try:
            wanted = {"cells": pc.field(*paths[name])}
            for batch in dataset.to_batches(columns=wanted, batch_readahead=1, fragment_readahead=1):
                if len(batch):
                    yield first, batch["cells"]
                first += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise RewardsmithError(f"Cannot read the column {name!r} of {where}: {error}") from None

    def floats(name: str, cells: pa.Array, first: int) -> np.ndarray:
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        try:
            if _is_text(cells.type):
                cells = cells.cast(pa.string())
                return as_lists(cells) if holds_lists(cells) else as_numbers(cells, decimal_mark([cells]))
            if pa.types.is_nested(cells.type):
                return floats(name, pc.list_flatten(cells), first).reshape(len(cells), -1)
            return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except NotANumber as error:
            raise RewardsmithError(error.describe(name, where, first)) from None
        except (pa.ArrowException, ValueError) as error:
            if isinstance(error, RewardsmithError):
                raise
            raise RewardsmithError(f"The column {name!r} of {where} holds {cells.type}, and not numbers.") from None

    def numbers(name: str, some: np.ndarray | None = None) -> np.ndarray:
        if some is not None:
            order = np.argsort(some)
            wanted, found = some[order], []
            for first, cells in parts(name):
                low, high = np.searchsorted(wanted, [first, first + len(cells)])
                found += [floats(name, cells.take(wanted[low:high] - first), first)] if high > low else []
            return np.concatenate(found)[np.argsort(order)]
        values = np.empty(rows)
        for first, cells in parts(name):
            if (part := floats(name, cells, first)).size != len(cells):
                raise RewardsmithError(f"The column {name!r} of {where} holds lists. Give it one number in each row.")
            values[first : first + len(cells)] = part.ravel()
        return values

    def labels(name: str) -> tuple[np.ndarray, list[str] | None]:
        kind = next(parts(name))[1].type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            values = numbers(name)
            if pa.types.is_floating(kind) or keeps_digits(values):
                return values, None
        codes, known = np.empty(rows, np.int32), dict[str, int]()
        for first, cells in parts(name):
            texts = pa.array(map(str, cells.to_pylist())) if pa.types.is_nested(kind) else cells.cast(pa.string())
            encoded = pc.dictionary_encode(pc.fill_null(texts, ""))
            seen = np.array([known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()])
            codes[first : first + len(cells)] = seen[encoded.indices.to_numpy()]
        return as_labels(codes, list(known), None)

    def first_codes(name: str) -> np.ndarray:
        return as_codes(dataset.head(FIRST_CELLS, columns={"cells": pc.field(*paths[name])})["cells"].combine_chunks())

    return ColumnStore(where, list(paths), rows, numbers, labels, first_codes, is_ours)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _leaves(fields: Any) -> Iterator[tuple[str, ...]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from ((field.name, *path) for path in _leaves(field.type))
        else:
            yield (field.name,)
