"""Finds the rows in which a Gymnasium vector env only reset. It does that on the step after an episode's end."""

from collections.abc import Mapping

import numpy as np

from rewardsmith.audit.runs.logs.grouping import Grouping, group_key
from rewardsmith.audit.runs.logs.table import ColumnStore

_FEWEST_EPISODES = 5  # that follow another


def begins_with_reset(table: ColumnStore, roles: Mapping[str, str], grouping: Grouping) -> np.ndarray:
    """Return which episodes have such a row before their first step.

    It pays 0, and an env's opening episode lacks it. So that one is paid at once, or is cut off a row sooner.
    """
    none = np.zeros(len(grouping.firsts), bool)
    if table.is_ours or grouping.is_totals:
        return none
    firsts, length = grouping.rows(grouping.firsts), np.diff(grouping.firsts, append=grouping.size)
    key = group_key(table, roles)
    follows = np.diff(np.zeros(len(firsts), int) if key is None else key[firsts], prepend=-1) == 0
    is_paid = table.numbers(roles["reward"], firsts) != 0
    if follows.sum() < _FEWEST_EPISODES or is_paid[follows].any():
        return none
    opens = ~follows & ~grouping.began_earlier
    if "truncated" in roles:
        is_cut_off = table.numbers(roles["truncated"], grouping.rows(grouping.firsts + length - 1)) > 0
        opening, later = (np.unique(length[is_cut_off & kind]) for kind in (opens, follows))
        if len(opening) == len(later) == 1 and later[0] - opening[0] <= 1:
            return follows & (length > 1) if later[0] - opening[0] == 1 else none
    is_sure = is_paid[opens].any() and _is_seldom_unpaid(table.numbers(roles["reward"]), int(follows.sum()))
    return follows & (length > 1) if is_sure else none


def _is_seldom_unpaid(rewards: np.ndarray, firsts: int) -> bool:
    """Return whether so many first rows would hardly all pay 0, if they were like the other rows."""
    share = (np.count_nonzero(rewards == 0) - firsts) / (len(rewards) - firsts)
    return bool(share**firsts < 1e-3)
