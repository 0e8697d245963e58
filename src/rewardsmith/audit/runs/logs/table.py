"""A table that is read one column at a time, so that a long log need not fit in memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsmith.core.errors import RewardsmithError

# What a column is for, and the names that say so: ours first, then those of Minari, LeRobot, D4RL and SB3's Monitor.
ROLES = {
    "episode": ("episode", "episode_id", "episode_index", "ep"),
    "step": ("step", "timestep", "time_step", "frame_index", "t"),
    "reward": ("reward", "rewards", "next.reward", "r", "return", "episode_return", "episode_reward", "total_reward"),
    "task_reward": ("task_reward",),
    "success": ("success", "is_success", "next.success"),
    "terminated": ("terminated", "terminations", "terminal", "terminals"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones", "next.done"),
    "length": ("length", "l", "episode_length"),
    "checkpoint": ("checkpoint",),
    "run": ("run", "run_id", "recorder"),
    "env": ("env", "env_id", "env_index", "env_idx", "worker", "worker_id", "worker_index", "worker_idx"),
    "seed": ("seed",),
    "start": ("start",),
}
LABELS = ("episode", "checkpoint", "run", "env", "start")  # these may be text
_NESTS = ("reward_terms", "reward_components", "rewards")
ACTION_COLUMN = re.compile(r"actions?([_.\[]?\d+\]?)?")
START_COLUMN = re.compile(r"(obs|observations?)([_.\[].*|\d*)|start_\d+")


@dataclass(frozen=True)
class ColumnStore:
    """A table's columns.

    Attributes:
        name: What messages call it.
        numbers: For each column, gives its values as floats, with NaN for a blank. Given some rows, it gives only
            those, and a column of lists as a row of numbers for each.
        labels: Gives a column of numbers or text as numbers in the same order, and the text of each if it is text.
        first_codes: Gives a number for each of a column's first cells, which is the same for equal ones. It gives none
            for a column of lists.
        is_ours: Whether it was written by code, so that its names are exact and a blank means "not logged".
        has_results: Whether it holds the results of the user's functions already.
    """

    name: str
    columns: list[str]
    rows: int
    numbers: Callable[..., np.ndarray]
    labels: Callable[[str], tuple[np.ndarray, list[str] | None]]
    first_codes: Callable[[str], np.ndarray] = lambda name: np.zeros(0, int)
    is_ours: bool = False
    has_results: bool = False


def plain_name(name: str) -> str:
    """Return a heading as it would be written in code."""
    return re.sub(r"\s+", "_", name.strip().lower())


def find_roles(names: list[str], given: Mapping[str, str], where: str) -> dict[str, str]:
    """Return the column that has each role. `given` is the user's own choice, which may also name terms."""
    by_plain = {plain_name(name): name for name in reversed(names)}
    roles = {}
    for role, column in given.items():
        if role not in ROLES and not role.startswith(("reward_", "obs_")):
            raise RewardsmithError(
                f"columns= (--column) maps our names to yours, but {role!r} is not one of ours: {', '.join(ROLES)}, "
                "reward_<term> and obs_<i>."
            )
        if (role, column) == ("env", ""):
            continue
        if column not in names and plain_name(str(column)) not in by_plain:
            raise RewardsmithError(f"{where} has no column {column!r}. Its columns are: {', '.join(names)}.")
        roles[role] = column if column in names else by_plain[plain_name(column)]
    for role, aliases in ROLES.items():
        found = [by_plain[alias] for alias in aliases if alias in by_plain and by_plain[alias] not in roles.values()]
        if found and role not in roles:
            roles[role] = found[0]
    if plain_name(roles.get("step", "")) == "t" and "length" in roles and "step" not in given:
        del roles["step"]  # in SB3's monitor.csv it is the time
    return roles


def nested(flat: Mapping[str, Any], prefixes: Sequence[str] = ()) -> dict[str, Any]:
    """Return the entries with those named like `reward_terms.x` or `reward_terms/x` in a dict, as `info` had them."""
    entries: dict[str, Any] = {}
    for key, value in flat.items():
        nest = next((nest for nest in (*_NESTS, *prefixes) if key.startswith((f"{nest}.", f"{nest}/"))), None)
        if nest is None:
            entries[key] = value
        else:
            entries.setdefault(nest, {})[key[len(nest) + 1 :]] = value
    return entries
