"""Reads a folder of Stable-Baselines3's `monitor.csv` files, which has one for each env."""

import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rewardsmith.core.errors import RewardsmithError


def merged_monitors(files: Sequence[Path]) -> pa.Table:
    """Return the episodes of all the files, in the order in which they ended."""
    try:
        return pa.concat_tables(map(_timed_episodes, files), promote_options="permissive").sort_by("t")
    except pa.ArrowException as error:
        raise RewardsmithError(f"The files in {files[0].parent} do not make one table: {error}") from None


def _timed_episodes(path: Path) -> pa.Table:
    """Each file counts the time from its own start, which its first line gives."""
    try:
        with path.open("rb") as file:
            started = float(json.loads(file.readline().removeprefix(b"#"))["t_start"])
        table = pa.csv.read_csv(path, pa.csv.ReadOptions(skip_rows=1))
        return table.drop_columns("t").append_column("t", pc.add(table["t"].cast(pa.float64()), started))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RewardsmithError(f"Cannot read {path} as a Monitor's log: {error}. Correct it, or remove it.") from None
