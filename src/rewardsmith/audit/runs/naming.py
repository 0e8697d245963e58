"""Finds the task and the terms among logged numbers, from the same arguments as `rs.audit` takes."""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from rewardsmith.audit.task.arguments import check_one_way, checked_names, checked_score, success_test, term_source
from rewardsmith.audit.task.terms import (
    USUAL_NEST,
    Table,
    TermReader,
    Terms,
    Total,
    computed_terms,
    fit_total,
    fit_weights,
    stray_terms,
    true_terms,
)
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.types import Info, Obs
from rewardsmith.gymtools.info_keys import FIX_TERM, SUCCESS_KEYS
from rewardsmith.gymtools.vector_infos import ANY_KEY
from rewardsmith.terms.bonus import accepts

TASK_REWARD = "task_reward"  # where `rs.shape` logs the env's own reward
TESTED_KEY = "rewardsmith_success"  # where the result of a `success=` function is put
_MISSPELT = 0.85


@dataclass(frozen=True)
class LoggedTask:
    """Where the task is in a log.

    Attributes:
        kind: The task pays 1 on first `"success"`, the rise of a `"score"`, the sum of some `"terms"`, or a logged
            `"reward"`.
        keys: The keys or terms that it reads.
    """

    kind: Literal["success", "score", "terms", "reward"]
    keys: tuple[str, ...]

    def __str__(self) -> str:
        names = [repr(key) for key in self.keys]
        if self.keys == (TESTED_KEY,):
            return "1 the first time that the success test holds"
        return {
            "success": f"1 the first time that {' or '.join(names)} is true",
            "score": f"the rise of {names[0]}",
            "terms": f"the term{'s' if len(names) > 1 else ''} {' + '.join(names)}",
            "reward": f"the logged {names[0]}",
        }[self.kind]

    @property
    def is_part_of_reward(self) -> bool:
        return self.kind not in ("success", "score")


@dataclass(frozen=True)
class TaskNaming:
    """What the user said of the task and the terms."""

    task: LoggedTask | None
    reader: TermReader
    test: Callable[[Obs, Info], object] | None = None
    compute_terms: Callable[..., Mapping[str, float]] | None = None
    terms_take_obs: bool = False

    @classmethod
    def of(
        cls,
        success: Any = None,
        task_terms: str | Sequence[str] | None = None,
        score: str | None = None,
        terms: Terms | None = None,
    ) -> Self:
        check_one_way(success=success, score=score, task_terms=task_terms)
        reader, compute_terms = term_source(terms)
        task, test = None, None
        if success is not None:
            found = success_test(success)
            task, test = LoggedTask("success", (TESTED_KEY,) if callable(found) else found), found
        elif score is not None:
            task = LoggedTask("score", (checked_score(score),))
        elif task_terms is not None:
            task = LoggedTask("terms", checked_names(task_terms, "task_terms"))
        takes_obs = compute_terms is not None and not accepts(compute_terms, "info")
        return cls(task, reader, test if callable(test) else None, compute_terms, takes_obs)

    @property
    def has_functions(self) -> bool:
        return self.test is not None or self.compute_terms is not None

    @property
    def prefixes_read(self) -> tuple[str, ...]:
        """How the keys of `info` begin whose amounts are needed."""
        if self.compute_terms:
            return ANY_KEY
        scores = self.task.keys if self.task and self.task.kind == "score" else ()
        return *self.reader.prefixes, *self.reader.keys, USUAL_NEST, TASK_REWARD, *scores

    def with_added(self, names: Sequence[str]) -> Self:
        """Return this, knowing which terms `rs.shape` pays."""
        return replace(self, reader=replace(self.reader, added=tuple(names)))

    def with_results(self, obs: Obs, info: Info) -> Info:
        return info | self.results(obs, info)

    def results(self, obs: Obs, info: Any) -> Info:
        """Return what the user's functions make of a step."""
        results: Info = {}
        if self.test:
            result = self.test(obs, info)
            results[TESTED_KEY] = result if hasattr(result, "shape") else bool(result)
        if self.compute_terms:
            results |= computed_terms(self.compute_terms, self.terms_take_obs, obs, info)
        return results

    def found(self, keys: Collection[str], terms: Collection[str], is_shaped: bool) -> LoggedTask | None:
        """Return the task that was named or else, as for `rs.audit`, the env's own reward or its usual success flag.

        `is_shaped` is whether a logged task reward differs from the reward.
        """
        if self.task:
            return self.task
        flags = tuple(key for key in SUCCESS_KEYS if key in keys)
        has_bonus = (is_shaped or self.reader.added) and FIX_TERM not in terms  # a reward that needed a fix is no task
        if TASK_REWARD in keys and (has_bonus or not flags):
            return LoggedTask("reward", (TASK_REWARD,))
        return LoggedTask("success", flags[:1]) if flags else None


@dataclass(frozen=True)
class TermLayout:
    """How the logged terms make up the reward.

    Attributes:
        total: None if they do not.
        not_terms: What only looks like one, such as a running total.
        beside_task: Whether they make up the reward less the task's, rather than all of it.
        inner: Those that make up a logged task reward, as an env's own do under `rs.shape`.
    """

    total: Total | None
    not_terms: frozenset[str]
    beside_task: bool = False
    inner: frozenset[str] = frozenset()

    def factor(self, name: str) -> float:
        return self.total.factor(name) if self.total else 1.0

    @classmethod
    def fitted(
        cls, naming: TaskNaming, terms: Table, reward: np.ndarray, task_reward: np.ndarray | None, firsts: Sequence[int]
    ) -> Self:
        """Tell it from a sample of steps, in which episodes begin at `firsts`."""
        named = set(naming.task.keys) if naming.task and naming.task.kind == "terms" else set()
        wholes = [reward] if task_reward is None else [reward - task_reward, reward]
        for whole in wholes:
            kept = set(true_terms(terms, whole, firsts)) | named if naming.reader.is_guess else set(terms)
            total = fit_total({name: terms[name] for name in terms if name in kept}, whole) if kept else None
            if total:
                break
        else:
            total = fit_weights({name: terms[name] for name in terms if name in kept}, whole)
        if total is None:
            kept -= set(stray_terms({name: terms[name] for name in terms if name in kept - named}, whole, firsts))
        layout = cls(total, frozenset(terms.keys() - kept), beside_task=whole is not reward)
        if task_reward is None or layout.beside_task or not task_reward.any():
            return layout
        names = [name for name in terms if name in kept]  # shaping logs its terms after the env's
        heads = ({name: terms[name] for name in names[:count]} for count in range(len(names) - 1, 0, -1))
        return replace(layout, inner=frozenset(next((head for head in heads if fit_total(head, task_reward)), ())))


def no_task(where: str, keys: Collection[str], terms: Collection[str]) -> RewardsmithError:
    """Return the error for a log that says nothing of the task."""
    return RewardsmithError(
        f'Nothing says what the task is: {where} has no "is_success", "success" or "task_reward". Name it with '
        f"success=, a key or a test (obs, info); task_terms=, some of the terms ({_listed(terms)}); or score=, a "
        f"running total. The keys are: {_listed(keys)}."
    )


def missing_task(
    task: LoggedTask, where: str, keys: Collection[str], terms: Collection[str]
) -> tuple[str, bool] | None:
    """If something that the task reads was never logged, return the message, and whether it looks like a slip."""
    known, what = (terms, "term") if task.kind == "terms" else (keys, "key")
    for name in task.keys if task.kind in ("success", "score", "terms") else ():
        if name not in known:
            is_slip = name in keys or any(_may_mean(name, other) for other in known)
            return f"There is no {what} {name!r} in {where}. The {what}s are: {_listed(known)}.", is_slip
    return None


def _may_mean(name: str, other: str) -> bool:
    """Return whether one name is likely a slip for the other: a synonym, or its letters swapped or nearly the same."""
    is_synonym = name in SUCCESS_KEYS and other in SUCCESS_KEYS
    return is_synonym or sorted(name) == sorted(other) or difflib.SequenceMatcher(a=other, b=name).ratio() >= _MISSPELT


def _listed(names: Collection[str], most: int = 40) -> str:
    return ", ".join([*list(names)[:most], *(["…"] if len(names) > most else [])]) or "none"
