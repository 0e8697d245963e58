"""Adds up a table's rows into episodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rewardsmith.audit.runs.episodes import (
    LAST,
    MOST_ACTION_NUMBERS,
    ActionReader,
    Episodes,
    FirstSteps,
    RunLog,
    Segments,
    action_reader,
    even_sums,
    own_terms,
    paid_terms,
    task_sums,
    with_rest,
)
from rewardsmith.audit.runs.infos import AT_RESET, flattened
from rewardsmith.audit.runs.logs.functions import computed_columns
from rewardsmith.audit.runs.logs.grouping import group_rows, out_of_order, whole_column
from rewardsmith.audit.runs.logs.labels import counts_in
from rewardsmith.audit.runs.logs.reset_rows import begins_with_reset
from rewardsmith.audit.runs.logs.table import (
    ACTION_COLUMN,
    ROLES,
    START_COLUMN,
    ColumnStore,
    find_roles,
    nested,
    plain_name,
)
from rewardsmith.audit.runs.naming import (
    TASK_REWARD,
    LoggedTask,
    TaskNaming,
    TermLayout,
    missing_task,
    no_task,
)
from rewardsmith.audit.task.terms import Table
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.findings import Finding, FindingCode

_SAMPLE_ROWS = 20_000


def read_run(
    table: ColumnStore, naming: TaskNaming, given: Mapping[str, str], gamma: float, bootstraps: bool
) -> RunLog:
    """Return the table's finished episodes. `given` maps our names for columns to the user's."""
    if not table.rows:
        raise RewardsmithError(f"There are no rows in {table.name}.")
    return _TableReader(table, naming, given, gamma).run(bootstraps)


class _TableReader:
    def __init__(self, table: ColumnStore, naming: TaskNaming, given: Mapping[str, str], gamma: float) -> None:
        self._table, self._gamma = table, gamma
        exact = {role: role for role in ("episode", "step", "reward", "terminated", "truncated", "seed", TASK_REWARD)}
        exact = {role: name for role, name in (exact | {"run": "recorder"}).items() if name in table.columns}
        self._roles = roles = exact if table.is_ours and not given else find_roles(table.columns, given, table.name)
        if "reward" not in roles:
            raise RewardsmithError(
                f"There is no column 'reward' in {table.name}. Its columns are: {', '.join(table.columns)}. Say which "
                'is the reward with columns={"reward": NAME} (--column reward=NAME).'
            )
        self._naming = naming if table.is_ours else _in_plain_names(naming)
        self._keys = {name if table.is_ours else plain_name(name): name for name in table.columns}
        self._keys = {key: name for key, name in self._keys.items() if name not in given.values() or key == name}
        self._keys |= {role: name for role, name in roles.items() if role in (TASK_REWARD, "success") or role in given}
        self._reset_keys = {key: self._keys.pop(key) for key in list(self._keys) if key.startswith(AT_RESET)}
        self._computed: dict[str, np.ndarray] = {}
        self._blanks: dict[str, int] = {}
        grouping = group_rows(table, roles, is_one_env=given.get("env") == "")
        self._grouping = grouping.without_firsts(begins_with_reset(table, roles, grouping))
        firsts, size = self._grouping.firsts, self._grouping.size
        self._length = np.diff(firsts, append=size)
        step = np.arange(size, dtype=np.int32) - np.repeat(firsts.astype(np.int32), self._length)
        self._segments = Segments(firsts, step, np.ones(len(firsts), bool), gamma)
        self._is_broken = np.zeros(len(firsts), bool)  # which of a recording's episodes were paid NaN or infinity
        if self._grouping.is_totals and "length" in roles:
            self._length = self._whole(roles["length"]).astype(int).clip(min=1)
        if naming.has_functions and not table.has_results:
            self._computed = computed_columns(table, naming, [] if table.is_ours else self._start_columns())
            self._keys |= {key: key for key in self._computed}
        self._first_scores, self._skips_firsts = self._scores_to_count_from()

    def run(self, bootstraps: bool) -> RunLog:
        table, grouping, naming = self._table, self._grouping, self._naming
        values = self._rewards()
        sample, sample_firsts = self._sample()
        reward, reward_sample = self._sums(values), values[sample]
        first_rewards = values[grouping.firsts]
        logged, samples = {}, Table()
        for name, column in self._term_columns().items():
            values = self._filled(column)
            logged[name], samples[name] = self._sums(values), values[sample]
        own = self._filled(self._keys[TASK_REWARD])[sample] if TASK_REWARD in self._keys else None
        task = self._task(logged, is_shaped=own is not None and bool((own != reward_sample).any()))
        beside = own if task.kind == "reward" else None
        layout = TermLayout.fitted(naming, samples, reward_sample, beside, sample_firsts)
        terms = paid_terms(logged, layout)
        of_task = task_sums(task, terms, reward) if task.kind == "terms" else self._sums(self._task_pay(task))
        terms = with_rest(terms, reward - of_task * layout.beside_task, layout)
        terminated, is_finished = self._endings(task, of_task)
        episodes = Episodes(
            steps=self._length,
            length=self._length,
            terminated=terminated,
            reward=reward,
            task=of_task,
            terms=terms,
            task_terms=own_terms(task, layout),
            task_is_success=task.kind == "success",
            task_is_paid=task.is_part_of_reward,
            starts=self._starts(),
            gamma=1.0 if grouping.is_totals else self._gamma,
            bootstraps=bootstraps and not grouping.is_totals,
        )
        kept = np.flatnonzero(is_finished & ~grouping.began_earlier & ~self._is_broken)
        if not len(kept):
            raise RewardsmithError(f"No episode in {table.name} is whole. Record until one has ended.")
        (checkpoints, are_steps), clock = self._checkpoints(), self._clock()
        kept = kept[np.lexsort([clock[kept]] if checkpoints is None else [clock[kept], checkpoints[kept]])]
        steps = np.cumsum(self._length[kept])
        if checkpoints is not None:
            marks = checkpoints[kept]
            steps = marks.astype(int) if are_steps else steps[np.searchsorted(marks, marks, side="right") - 1]
        has_lengths = not grouping.is_totals or "length" in self._roles
        seeds = self._at_starts(self._roles["seed"]) if table.is_ours and "seed" in self._roles else None
        return RunLog(
            episodes=replace(episodes[kept], steps=steps),
            source=table.name,
            task=str(task),
            terms_total=str(layout.total or "") if not layout.beside_task else "",
            coverage=self._coverage(kept),
            name_of=lambda row: f"episode {grouping.name(kept[row])}",
            seeds=None if seeds is None else seeds[kept],
            read_actions=self._action_reader(kept),
            left_out=FirstSteps(first_rewards[kept], self._first_scores[kept]) if self._skips_firsts else None,
            has_checkpoints=checkpoints is not None,
            undiscounted=self._gamma if grouping.is_totals else None,
            counts_steps=has_lengths or are_steps,
            has_lengths=has_lengths,
            notes=self._notes(),
        )

    def _raw(self, column: str) -> np.ndarray:
        return self._computed[column] if column in self._computed else self._table.numbers(column)

    def _whole(self, column: str) -> np.ndarray:
        return self._grouping.sorted(whole_column(self._table, column))

    def _rewards(self) -> np.ndarray:
        """A recording cannot be corrected by hand, so it loses only the episodes in which the reward blew up."""
        column = self._roles["reward"]
        if not self._table.is_ours:
            return self._whole(column)
        values = self._grouping.sorted(self._raw(column))
        self._is_broken = np.logical_or.reduceat(~np.isfinite(values), self._segments.firsts)
        if self._is_broken.all():
            raise RewardsmithError(
                f"Every episode in {self._table.name} has a reward that is NaN or infinite. Make every reward a finite "
                "number, and record again."
            )
        return np.where(self._broken_rows(), 0.0, values) if self._is_broken.any() else values

    def _broken_rows(self) -> np.ndarray:
        return np.repeat(self._is_broken, np.diff(self._segments.firsts, append=self._grouping.size))

    def _filled(self, column: str) -> np.ndarray:
        """Return a column in which a blank counts as 0, and is owned up to."""
        values = self._raw(column)
        if not np.isfinite(values).all():
            self._blanks[column] = int((blank := np.isnan(values)).sum())
            blank[self._grouping.rows(np.flatnonzero(self._broken_rows()))] = True
            values = whole_column(self._table, column, np.where(blank, 0.0, values))
        return self._grouping.sorted(values)

    def _at_starts(self, column: str) -> np.ndarray:
        return self._table.numbers(column, self._grouping.rows(self._grouping.firsts))

    def _scores_to_count_from(self) -> tuple[np.ndarray, bool]:
        """Return the score that each episode counts from, and whether that is its value after the first step."""
        task, grouping = self._naming.task, self._grouping
        starts = np.full(len(grouping.firsts), np.nan)
        if task and task.kind == "score" and task.keys[0] in self._keys and not grouping.is_totals:
            if column := self._reset_keys.get(AT_RESET + task.keys[0]):
                starts = self._at_starts(column)
            firsts = self._at_starts(self._keys[task.keys[0]])
            # A score that is logged only later, such as a final one, starts at 0 as it does for `rs.audit`.
            if (np.isnan(starts) & ~np.isnan(firsts) & (self._length > 1) & ~grouping.began_earlier).any():
                return np.nan_to_num(firsts), True
        return np.nan_to_num(starts), False

    def _sums(self, values: np.ndarray) -> np.ndarray:
        if self._skips_firsts:  # their pay cannot be set against a rise that is not known
            values = values.copy()
            values[self._grouping.firsts] = 0
        return even_sums(values, self._length) if self._grouping.is_totals else self._segments.sums(values)

    def _sample(self) -> tuple[np.ndarray, list[int]]:
        """Return the rows of some whole episodes from all over the table, and where each begins among them."""
        firsts, lasts = self._segments.firsts[~self._is_broken], self._segments.lasts[~self._is_broken]
        count = min(len(firsts), max(3, _SAMPLE_ROWS * len(firsts) // self._table.rows))
        parts = [np.arange(firsts[at], lasts[at] + 1) for at in np.linspace(0, len(firsts) - 1, count).astype(int)]
        return np.concatenate(parts), np.cumsum([0, *map(len, parts[:-1])]).tolist()

    def _term_columns(self) -> dict[str, str]:
        """Return each term's column, by having the reader of `info` look at the headings."""
        taken = {name for role, name in self._roles.items() if role in ROLES}
        keys = {key: name for key, name in self._keys.items() if name not in taken}
        found = dict(flattened(self._naming.reader.logged(nested(keys, self._naming.reader.prefixes))))
        if not found and not self._naming.reader.is_guess:
            places = ", ".join((*self._naming.reader.prefixes, *self._naming.reader.keys))
            raise RewardsmithError(
                f"terms= (--terms) found no column under {places} in {self._table.name}. Its columns are: "
                f"{', '.join(self._table.columns)}."
            )
        return found

    def _task(self, terms: Mapping[str, np.ndarray], is_shaped: bool) -> LoggedTask:
        task = self._naming.found(self._keys, terms, is_shaped)
        if task is None:
            raise no_task(self._table.name, self._table.columns, terms)
        if task.kind == "success" and task.keys[0] not in self._keys and task.keys[0] in ROLES["success"]:
            task = replace(task, keys=tuple(key for key in ROLES["success"] if key in self._keys)[:1] or task.keys)
        if missing := missing_task(task, self._table.name, self._keys, terms):
            raise RewardsmithError(f"{missing[0]} If it is logged only when the task is done, it never was.")
        return task

    def _task_pay(self, task: LoggedTask) -> np.ndarray:
        column, segments = self._keys[task.keys[0]], self._segments
        if task.kind == "reward":
            return self._filled(column) if self._table.is_ours else self._whole(column)
        if task.kind == "score" and self._grouping.is_totals:
            return self._whole(column)
        values = self._raw(column)
        if task.kind == "success" and not self._table.is_ours:
            self._check_flags(column, values)
        values = self._grouping.sorted(values)
        if (blank := np.isnan(values)).any():
            self._blanks[column] = int(blank.sum())
            unknown = np.flatnonzero(np.logical_and.reduceat(blank, segments.firsts))
            if len(unknown) and not self._table.is_ours and (task.kind == "score" or (values == 0).any()):
                raise RewardsmithError(
                    f"In {self._table.name}, episode {self._grouping.name(unknown[0])} has nothing under {column!r}, "
                    "so how it did is unknown. Fill that in, or remove the episode."
                )
        if task.kind == "success":
            return segments.firsts_true(values)
        return segments.rises(values, self._first_scores)[0]

    def _check_flags(self, column: str, values: np.ndarray) -> None:
        if len(odd := np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))):
            raise RewardsmithError(
                f"In {self._table.name}, row {odd[0] + 1:,} has {values[odd[0]]:g} under {column!r}, and a success is "
                "true or false, 1 or 0. If the row sums up others, remove it. If the column is a count or a share, "
                f'name it with score=, or give a test such as success="info[{column!r}] > 0".'
            )

    def _endings(self, task: LoggedTask, of_task: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which episodes ended for good, and which ended at all. Without flags, the longest were cut off."""
        flags = {role: self._flag(role) for role in ("terminated", "truncated", "done") if role in self._roles}
        ends_on_success = (task.kind == "success") & (of_task[LAST] > 0)
        is_longest = self._length == self._length.max()
        is_cut_off = flags.get("truncated", is_longest & ~ends_on_success)
        terminated = flags.get("terminated", flags.get("done", True) & ~is_cut_off)
        is_finished = np.any([terminated, is_longest, *flags.values()], axis=0)
        if not flags.keys() & {"truncated", "done"} or self._grouping.is_totals:
            is_finished[:-1] = True  # the log may have stopped in the last one
            is_finished[-1] |= self._grouping.is_totals
        elif self._table.is_ours:
            is_finished = np.any(list(flags.values()), axis=0)
        return terminated, is_finished

    def _flag(self, role: str) -> np.ndarray:
        values = self._filled(self._roles[role]) > 0
        ends = values[self._segments.lasts]
        if "step" not in self._roles and values.sum() > ends.sum():
            raise out_of_order(self._table, f"{self._roles[role]!r} is true before an episode's last row")
        return ends

    def _starts(self) -> np.ndarray:
        firsts = self._grouping.rows(self._grouping.firsts)
        if "start" in self._roles:
            column = self._roles["start"]
            return whole_column(self._table, column, self._table.labels(column)[0])[firsts, None]
        parts = [np.zeros((len(firsts), 0))]
        for column in self._start_columns():
            values = self._at_starts(column).reshape(len(firsts), -1)
            if len(blank := np.flatnonzero(~np.isfinite(values).all(axis=1) & ~self._is_broken)):
                raise RewardsmithError(
                    f"In {self._table.name}, episode {self._grouping.name(blank[0])} has no finite number under "
                    f"{column!r} at its start. Fill it in, or remove the episode."
                )
            parts.append(values)
        return np.hstack(parts)

    def _start_columns(self) -> list[str]:
        names = {name: key for key, name in self._keys.items() if START_COLUMN.fullmatch(key) and "image" not in key}
        return sorted(names, key=lambda name: (len(names[name]), names[name]))

    def _action_reader(self, kept: np.ndarray) -> ActionReader | None:
        table, grouping = self._table, self._grouping
        columns = [name for key, name in self._keys.items() if ACTION_COLUMN.fullmatch(key)][:MOST_ACTION_NUMBERS]
        if grouping.is_totals or not columns:
            return None

        def cells(column: str, rows: np.ndarray) -> np.ndarray:
            try:
                return table.numbers(column, rows)
            except RewardsmithError:  # actions may be names, or lists of any length
                return table.labels(column)[0][rows]

        def read(places: np.ndarray) -> np.ndarray:
            return np.column_stack([cells(column, grouping.rows(places)) for column in columns])

        return action_reader(read, grouping.firsts[kept], self._length[kept])

    def _checkpoints(self) -> tuple[np.ndarray | None, bool]:
        """Return a number for each episode's checkpoint, and whether that is its step rather than only its order."""
        if "checkpoint" not in self._roles:
            return None, False
        numbers, names = self._table.labels(self._roles["checkpoint"])
        numbers = numbers[self._grouping.rows(self._grouping.firsts)]
        if names is None:
            return numbers, bool((numbers == numbers.round()).all())
        steps = counts_in(names)
        return (numbers, False) if steps is None else (steps[numbers.astype(int)], True)

    def _clock(self) -> np.ndarray:
        """Several recorders number their episodes apart, so only the time puts them in order."""
        if "run" in self._roles and self._table.is_ours:
            return self._at_starts("time")
        return self._grouping.clock

    def _coverage(self, kept: np.ndarray) -> str:
        steps = "" if self._grouping.is_totals else f" of {self._length[kept].sum():,} steps in all"
        text = f"{len(kept):,} episode{'s' if len(kept) > 1 else ''}{steps}, from {self._table.name}."
        if left := len(self._length) - len(kept) - int(self._is_broken.sum()):
            text += f" Left out, since the log lacks the start or the end: {left:,} more."
        if resets := self._table.rows - self._grouping.size:
            text += f" Left out, since a vector env only reset there: {resets:,} rows."
        if self._skips_firsts:
            text += " Each first step is left out of the task, the reward and the terms: no starting score is logged."
        return text

    def _notes(self) -> list[Finding]:
        if len(broken := np.flatnonzero(self._is_broken)):
            text = (
                f"Left out, since a reward is NaN or infinite, which a learner cannot use: {len(broken):,} of the "
                f"episodes. The first is episode {self._grouping.name(broken[0])}."
            )
            return [Finding(FindingCode.MISSING_VALUES, text)]
        if self._table.is_ours or not (blanks := {k: n for k, n in self._blanks.items() if k not in self._computed}):
            return []
        counts = ", ".join(f"{count:,} under {column!r}" for column, count in blanks.items())
        text = f"Some cells are blank: {counts}. They count as 0, as false, or as no change in a score."
        return [Finding(FindingCode.MISSING_VALUES, text)]


def _in_plain_names(naming: TaskNaming) -> TaskNaming:
    reader, task = naming.reader, naming.task
    reader = replace(reader, prefixes=tuple(map(plain_name, reader.prefixes)), keys=tuple(map(plain_name, reader.keys)))
    return replace(naming, reader=reader, task=task and replace(task, keys=tuple(map(plain_name, task.keys))))
