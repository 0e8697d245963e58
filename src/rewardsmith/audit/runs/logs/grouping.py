"""Sorts a table's rows into episodes, and refuses a table in which that cannot be told."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.audit.runs.logs.interleaving import refuse_interleaved
from rewardsmith.audit.runs.logs.summary_rows import refuse_summary_label, refuse_summed_row
from rewardsmith.audit.runs.logs.table import ColumnStore
from rewardsmith.core.errors import RewardsmithError

_GROUPS = ("checkpoint", "run", "env")  # within each of which episodes may be numbered afresh
_RISING = 0.8  # of the episodes, since each env or run begins its count again
_IF_SEVERAL_ENVS = (
    'If the rows of several envs take turns, name the column that tells them apart: columns={"env": NAME}.'
)


@dataclass(frozen=True)
class Grouping:
    """Which rows make up each episode.

    Attributes:
        order: The rows, episode by episode and step by step. None if that is how they stand.
        firsts: Where each episode begins, in that order.
        names: Each episode's number, which indexes `texts` if the table names them by text.
        clock: When each was played, by any measure.
        began_earlier: Which episodes lack their first steps.
        is_totals: Whether each row is a whole episode.
        size: How many rows the episodes have.
    """

    order: np.ndarray | None
    firsts: np.ndarray
    names: np.ndarray
    texts: list[str] | None
    clock: np.ndarray
    began_earlier: np.ndarray
    is_totals: bool
    size: int

    def without_firsts(self, episodes: np.ndarray) -> "Grouping":
        """Leave out the first row of each episode in a mask."""
        if not episodes.any():
            return self
        order = np.delete(self.rows(np.arange(self.size)), self.firsts[episodes])
        return replace(self, order=order, firsts=self.firsts - np.cumsum(episodes) + episodes, size=len(order))

    def sorted(self, values: np.ndarray) -> np.ndarray:
        return values if self.order is None else values[self.order]

    def rows(self, places: np.ndarray) -> np.ndarray:
        """Return the table's rows at some places in the order."""
        return places if self.order is None else self.order[places]

    def name(self, episode: int) -> str:
        number = self.names[episode]
        return self.texts[int(number)] if self.texts else f"{number:.15g}"


def whole_column(table: ColumnStore, name: str, values: np.ndarray | None = None) -> np.ndarray:
    """Return a column that may have no blank."""
    values = table.numbers(name) if values is None else values
    if not np.isfinite(values).all():
        rows = np.flatnonzero(~np.isfinite(values))
        others = f", and so do {len(rows) - 1:,} more" if len(rows) > 1 else ""
        raise RewardsmithError(
            f"In {table.name}, row {rows[0] + 1:,} has no finite number under {name!r}{others}. Fill it in, or remove "
            "its whole episode."
        )
    return values


def group_rows(table: ColumnStore, roles: Mapping[str, str], is_one_env: bool) -> Grouping:
    """`is_one_env` is the user's word that the rows of several envs do not take turns."""
    if not table.is_ours:
        refuse_summed_row(table, roles)
    key = group_key(table, roles)
    step = whole_column(table, roles["step"]) if "step" in roles else None
    if "episode" in roles:
        names, texts = table.labels(roles["episode"])
        whole_column(table, roles["episode"], names)
        if texts:
            refuse_summary_label(table, roles["episode"], names, texts)
    else:
        names, texts = _numbered(table, roles, key, step, is_one_env or "env" in roles), None
    key = _combined(key, names)
    order = _order(key if step is None else _combined(key, step))
    key = key if order is None else key[order]
    firsts = np.flatnonzero(np.append(True, key[1:] != key[:-1]))
    names = names[firsts if order is None else order[firsts]]
    is_totals = len(firsts) == table.rows and not table.is_ours
    grouping = Grouping(order, firsts, names, texts, names, np.zeros(len(firsts), bool), is_totals, table.rows)
    if step is None:
        if order is not None and not is_totals and not roles.keys() & {"terminated", "truncated", "done", "env"}:
            _refuse_if_mixed(table, grouping)
        return grouping
    if is_totals and "episode" in roles and not _counts_through_the_run(step, grouping):
        return grouping
    begins = (step := grouping.sorted(step))[firsts]
    restarts = not is_totals and (table.is_ours or np.mean(begins == begins.min()) > 0.5)
    _check_steps(table, grouping, step, restarts)
    earlier = begins > (0 if table.is_ours else begins.min()) if restarts else grouping.began_earlier
    return replace(grouping, clock=names if restarts else begins, began_earlier=earlier)


def group_key(table: ColumnStore, roles: Mapping[str, str]) -> np.ndarray | None:
    """Return a number for each row's checkpoint, run and env, if the table names any."""
    key = None
    for role in (role for role in _GROUPS if role in roles):
        key = _combined(key, whole_column(table, roles[role], table.labels(roles[role])[0]))
    return key


def _counts_through_the_run(step: np.ndarray, grouping: Grouping) -> bool:
    """In a table of episodes, a step may also be the episode's own last one, which says nothing of their order."""
    return bool((np.diff(step) >= 0).all() or np.mean(np.diff(grouping.sorted(step)) > 0) > _RISING)


def _combined(outer: np.ndarray | None, inner: np.ndarray) -> np.ndarray:
    """Return whole numbers that sort as the pairs do."""
    low, high = inner.min(), inner.max()
    codes = (inner - low).astype(np.int64) if high - low < 2**30 else None
    if codes is None or (codes != inner - low).any():
        codes = np.unique(inner, return_inverse=True)[1]
    if outer is not None:
        outer = outer if outer.max() < 2**32 else np.unique(outer, return_inverse=True)[1]
        codes += outer * (codes.max() + 1)
    return codes


def _order(key: np.ndarray) -> np.ndarray | None:
    return None if (key[1:] >= key[:-1]).all() else np.argsort(key, kind="stable")


def _numbered(
    table: ColumnStore, roles: Mapping[str, str], groups: np.ndarray | None, step: np.ndarray | None, knows_envs: bool
) -> np.ndarray:
    """Return an episode's number for each row of a table that gives none, from where episodes end."""
    groups = np.zeros(table.rows, np.int64) if groups is None else groups
    flags = {role: table.numbers(roles[role]) > 0 for role in ("terminated", "truncated", "done") if role in roles}
    order = np.argsort(groups, kind="stable")
    if step is not None and len(np.unique(timed := _combined(groups, step))) == table.rows:
        order, step = np.argsort(timed), None  # it counts through the whole run
    if "length" in roles or not (flags or step is not None):
        return np.argsort(order).astype(float)
    begins = np.diff(groups[order], prepend=-1) > 0
    if flags:
        ends = np.any(list(flags.values()), axis=0)
        if not knows_envs:
            rows, cuts = order[groups[order] == groups[0]], flags.get("truncated", np.zeros_like(ends))
            refuse_interleaved(table, roles, rows, ends[rows], cuts[rows], is_counted=step is not None)
        begins[1:] |= ends[order][:-1]
    if step is not None:
        begins |= step[order] == step.min()
        if (np.diff(step[order]) <= 0)[~begins[1:]].any():
            raise RewardsmithError(
                f"The steps in {table.name} are out of order, and it has no column 'episode' to sort them by. Add one, "
                f'or say which it is with columns={{"episode": NAME}} (--column episode=NAME). {_IF_SEVERAL_ENVS}'
            )
    numbers = np.empty(table.rows)
    numbers[order] = np.argsort(np.argsort(order[begins]))[np.cumsum(begins) - 1]
    return numbers


def _refuse_if_mixed(table: ColumnStore, grouping: Grouping) -> None:
    assert grouping.order is not None
    jumps = np.diff(grouping.order) != 1
    jumps[grouping.firsts[1:] - 1] = False
    if jumps.any():
        raise out_of_order(table, "the rows of different episodes are mixed")


def out_of_order(table: ColumnStore, sign: str) -> RewardsmithError:
    return RewardsmithError(
        f"In {table.name}, {sign}, and there is no column 'step' to sort them by. Add one, or say which it is with "
        f'columns={{"step": NAME}} (--column step=NAME). {_IF_SEVERAL_ENVS}'
    )


def _check_steps(table: ColumnStore, grouping: Grouping, step: np.ndarray, restarts: bool) -> None:
    """Refuse an episode that has a step twice, or lacks one. A count of all envs' steps may rise by more than 1."""
    gaps = np.diff(step)
    gaps[grouping.firsts[1:] - 1] = np.nan
    if np.isnan(gaps).all():
        return
    stride = np.nanmin(gaps)
    stride = 1 if restarts and stride > 1 else stride
    faulty = np.flatnonzero(gaps == 0 if stride == 0 else gaps > 1.5 * stride)
    if not len(faulty):
        return
    name = grouping.name(int(np.searchsorted(grouping.firsts, faulty[0], side="right")) - 1)
    if stride == 0:
        raise RewardsmithError(
            f"In {table.name}, episode {name} has step {step[faulty[0]]:.15g} twice. Remove the copy or, if several "
            'runs or envs number their episodes alike, name the column that tells them apart: columns={"run": NAME}.'
        )
    raise RewardsmithError(
        f"In {table.name}, episode {name} goes from step {step[faulty[0]]:.15g} to {step[faulty[0] + 1]:.15g}. Its "
        "return needs every step: add the missing rows, or remove the episode."
    )
