"""Refuses a table in which the rows of several envs take turns, where only the order of rows tells episodes apart."""

import re
from collections.abc import Mapping

import numpy as np

from rewardsmith.audit.runs.logs.table import START_COLUMN, ColumnStore, plain_name
from rewardsmith.core.errors import RewardsmithError

_ENV_NAME = re.compile(r"(env|worker|rank|actor|proc|process|instance)(_?(id|idx|index|num|rank))?")
_NO_ENV_NAME = re.compile(rf"{START_COLUMN.pattern}|(actions?|rewards?|rew)([_./\[].*|\d*)")
_IN_TURN = 0.8  # of rows, since an env that is resetting may miss its turn
_FEWEST = 3  # rounds, or episodes, that make a pattern
_BY_CHANCE = 0.01
_IF_ONE_ENV = 'If they are all one env\'s, pass columns={"env": ""} (--column env=).'


def refuse_interleaved(
    table: ColumnStore, roles: Mapping[str, str], rows: np.ndarray, ends: np.ndarray, cuts: np.ndarray, is_counted: bool
) -> None:
    """`rows` are taken for one env's, in order. `ends` and `cuts` say which of them end an episode, and cut one off.

    `is_counted` is whether a column counts each episode's steps, which would show any mixing.
    """
    if ends.all():  # a row for each episode
        return
    for name in table.columns:
        if name in roles.values() or _NO_ENV_NAME.fullmatch(plain_name(name)):
            continue
        codes = table.first_codes(name)
        if len(seen := np.flatnonzero(rows < len(codes))) and _names_envs(
            name, codes[rows[seen]], ends[seen], cuts[seen]
        ):
            raise RewardsmithError(
                f"In {table.name}, the rows of several envs seem to take turns, told apart by {name!r}. If so, pass "
                f'columns={{"env": {name!r}}} (--column env=NAME). {_IF_ONE_ENV}'
            )
    if not is_counted and not _shows_one_env(ends, cuts):
        raise RewardsmithError(
            f"Nothing in {table.name} shows which episode a row belongs to, and its episodes end as close together as "
            f"they would if the rows of several envs took turns. Add a column 'env' or 'episode'. {_IF_ONE_ENV}"
        )


def _shows_one_env(ends: np.ndarray, cuts: np.ndarray) -> bool:
    """Return whether episodes are all cut off at one length, or none is as short as those of merged envs would be."""
    lengths, cut = np.diff(np.flatnonzero(ends)), _cut_lengths(ends, cuts)
    if len(lengths) < _FEWEST or (len(cut) >= _FEWEST and cut.min() == cut.max() > 1):
        return True
    if lengths.min() == 1:
        return False
    # With two envs, half of the ends fall anywhere among the other env's. More envs make short gaps likelier still.
    # Envs whose episodes have one length repeat their gaps, so each length counts once.
    return bool((1 - (lengths.min() - 1) / (lengths.mean() - 1)) ** (len(np.unique(lengths)) / 2) < _BY_CHANCE)


def _names_envs(name: str, codes: np.ndarray, ends: np.ndarray, cuts: np.ndarray) -> bool:
    _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
    codes, count = np.argsort(np.argsort(firsts))[codes], len(firsts)  # numbered as they first appear
    if not 1 < count <= len(codes) / _FEWEST or not (np.diff(codes) != 0)[~ends[:-1]].any():
        return False
    return bool(_ENV_NAME.fullmatch(plain_name(name))) or _cycles(codes, ends) or _shows_time_limit(codes, ends, cuts)


def _cycles(codes: np.ndarray, ends: np.ndarray) -> bool:
    """Return whether values come round in turn, heedless of episodes. A count of steps starts afresh with each."""
    in_turn, at_end = np.diff(codes) % (codes.max() + 1) == 1, ends[:-1]
    is_heedless = not at_end.any() or (in_turn[at_end].mean() > _IN_TURN and np.ptp(codes[1:][at_end]) > 0)
    return bool(in_turn.mean() > _IN_TURN and is_heedless)


def _shows_time_limit(codes: np.ndarray, ends: np.ndarray, cuts: np.ndarray) -> bool:
    """Return whether episodes are cut off at one length only once each value's rows are taken apart."""
    if len(np.unique(_cut_lengths(ends, cuts))) < 2:
        return False
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    lengths = np.concatenate([_cut_lengths(ends[part], cuts[part]) for part in parts])
    return len(lengths) >= _FEWEST * len(parts) and lengths.min() == lengths.max() > 1


def _cut_lengths(ends: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the length of each episode that is cut off, but for the first episode, which may lack its start."""
    lasts = np.flatnonzero(ends)
    return np.diff(lasts)[cuts[lasts[1:]]]
