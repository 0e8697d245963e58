"""Scores completions as `GRPOTrainer` would: in whole groups, by every function, with the weights."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, overload

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.types import Arguments
from rewardsmith.process.audit.layout import TAG, shown
from rewardsmith.process.audit.rows import DatasetRow
from rewardsmith.process.functions import RewardFunction, call_rewards, name_of
from rewardsmith.process.scorers import TooLongError
from rewardsmith.process.step_reward import StepGrade, StepReward, no_outcome

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_STAND_IN_TOKEN = re.compile(rf"{TAG.pattern}|[A-Za-z]{{1,12}}|\d{{1,3}}|\s{{2,8}}|\n|\S")
_STAND_IN_VOCABULARY = 50_000


@dataclass(slots=True)
class Graded:
    """A completion and its reward.

    Attributes:
        values: What each function gave, before its weight.
        grade: The parts of the step reward, if there is one.
    """

    text: str
    values: tuple[float | None, ...]
    reward: float
    grade: StepGrade | None


@dataclass
class CallLog:
    """What has happened in the calls so far."""

    completions: int = 0
    characters: int = 0
    too_long: int = 0
    read_stand_in_ids: bool = False
    varied: set[int] = field(default_factory=set)  # the functions that told two completions of a group apart
    noise: dict[int, float] = field(default_factory=dict)  # by function, the widest gap between scorings of one text
    errors: list[tuple[DatasetRow, str, Exception]] = field(default_factory=list)

    @property
    def total_noise(self) -> float:
        return sum(self.noise.values())


@dataclass(frozen=True)
class Grader:
    """A list of reward functions, and how to call them.

    Attributes:
        group_size: How many completions each call gets. With `None` it gets all that there are to score.
        survives_errors: Whether an error in a function is logged and leaves the completion unscored.
    """

    functions: Sequence[RewardFunction]
    weights: Sequence[float]
    group_size: int | None
    survives_errors: bool
    tokenizer: "PreTrainedTokenizerBase | None" = None
    trainer_state: object = None
    log: CallLog = field(default_factory=CallLog)

    @cached_property
    def step_reward(self) -> StepReward | None:
        return next((function for function in self.functions if isinstance(function, StepReward)), None)

    @property
    def names(self) -> list[str]:
        """Each function's name, numbered where two share one."""
        names = list(map(name_of, self.functions))
        return [f"{name} #{at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]

    @property
    def term_names(self) -> list[str]:
        """The same, with a step reward split into its outcome and its scorer's part."""
        names = self.names
        if step_reward := self.step_reward:
            outcome = [] if step_reward.outcome is no_outcome else [f"{name_of(step_reward.outcome)} (outcome)"]
            at = self.functions.index(step_reward)
            names[at : at + 1] = [*outcome, f"{name_of(step_reward.scorer)} (steps)"]
        return names

    def grade(self, row: DatasetRow, texts: Sequence[str]) -> list[Graded | None]:
        """Return each text's reward, or `None` if it has none.

        Every group starts with the first text, so that a reward which ranks within a group has a common yardstick.
        """
        if self.group_size is None or not texts:
            return self._grade_what_fits(row, texts) if texts else []
        first, *others = texts
        graded: list[Graded | None] = []
        for start in range(0, len(others) or 1, self.group_size - 1):
            group = self._grade_what_fits(row, [first, *others[start : start + self.group_size - 1]])
            graded += group[1:] if graded else group
        return graded

    def grade_group(self, row: DatasetRow, texts: Sequence[str]) -> list[Graded | None]:
        """Score some texts in one call. Too few for a group are repeated to fill it."""
        group = [texts[at % len(texts)] for at in range(max(len(texts), self.group_size or 0))]
        arguments = self._arguments([row] * len(group), group)
        step_reward = self.step_reward
        columns = call_rewards([function for function in self.functions if function is not step_reward], arguments)
        grades: list[StepGrade | None] = [None] * len(group)
        if step_reward:
            grades = step_reward.grades(arguments)
            columns.insert(self.functions.index(step_reward), [grade.reward if grade else None for grade in grades])
        self.log.completions += len(texts)
        self.log.characters += sum(map(len, group))
        self.log.varied.update(at for at, column in enumerate(columns) if len(set(column)) > 1)
        for at, column in enumerate(columns):
            for first, again in zip(column, column[len(texts) :], strict=False):
                if first != again:
                    gap = abs(self.weights[at] * ((first or 0.0) - (again or 0.0)))
                    self.log.noise[at] = max(self.log.noise.get(at, 0.0), gap)
        return list(map(self._graded, texts, zip(*columns, strict=True), grades))

    def values_behind(self, first: tuple[DatasetRow, str], second: tuple[DatasetRow, str]) -> list[float | None]:
        """Return what each function gives a completion in a call that another row's group begins, as TRL's may."""
        rows, texts = zip(*(pair for pair in (first, second) for _ in range(self.group_size or 1)), strict=True)
        return [column[-1] for column in call_rewards(self.functions, self._arguments(rows, texts))]

    def weighted(self, graded: Graded) -> list[float]:
        """Return what each function adds to a reward."""
        return [weight * (value or 0.0) for weight, value in zip(self.weights, graded.values, strict=True)]

    def terms(self, graded: Graded) -> dict[str, float]:
        """Return the same by `term_names`."""
        amounts = self.weighted(graded)
        if self.step_reward and self.step_reward.outcome is not no_outcome:
            at = self.functions.index(self.step_reward)
            outcome = self.weights[at] * graded.grade.outcome if graded.grade else 0.0
            amounts[at : at + 1] = [outcome, amounts[at] - outcome]
        return dict(zip(self.term_names, amounts, strict=True))

    def token_count(self, text: str) -> int:
        if self.tokenizer is None:
            return len(_STAND_IN_TOKEN.findall(text))
        return len(self.tokenizer.encode(shown(text), add_special_tokens=False, verbose=False))

    def _graded(self, text: str, values: tuple[float | None, ...], grade: StepGrade | None) -> Graded | None:
        paid = [weight * value for weight, value in zip(self.weights, values, strict=True) if value is not None]
        return Graded(text, values, sum(paid), grade) if paid else None

    def _grade_what_fits(self, row: DatasetRow, texts: Sequence[str]) -> list[Graded | None]:
        try:
            return self.grade_group(row, texts)
        except TooLongError:
            if len(texts) == 1:
                self.log.too_long += 1
        except Exception as error:
            if isinstance(error, RewardsmithError) or not self.survives_errors:
                raise
            if len(texts) == 1:
                self.log.errors.append((row, texts[0], error))
        if len(texts) == 1:
            return [None]
        half = len(texts) // 2
        return self._grade_what_fits(row, texts[:half]) + self._grade_what_fits(row, texts[half:])

    def _arguments(self, rows: Sequence[DatasetRow], texts: Sequence[str]) -> Arguments:
        if self.tokenizer:
            ids = self.tokenizer(list(map(shown, texts)), add_special_tokens=False, verbose=False)["input_ids"]
        else:
            ids = _StandInIds(texts, self.log)
        return {name: [row.columns.get(name) for row in rows] for name in rows[-1].columns} | {
            "prompts": [row.prompt for row in rows],
            "completions": list(map(DatasetRow.completion, rows, texts)),
            "completion_ids": ids,
            "trainer_state": self.trainer_state or SimpleNamespace(global_step=0, max_steps=1, epoch=0.0),
            "log_extra": _ignore,
            "log_metric": _ignore,
        }


class _StandInIds(Sequence[list[int]]):
    """Token ids for want of a tokenizer: about one for each word or mark. They are made only if they are read."""

    def __init__(self, texts: Sequence[str], log: CallLog) -> None:
        self.texts = texts
        self.log = log

    def __len__(self) -> int:
        return len(self.texts)

    @overload
    def __getitem__(self, at: int) -> list[int]: ...
    @overload
    def __getitem__(self, at: slice) -> list[list[int]]: ...
    def __getitem__(self, at: int | slice) -> list[int] | list[list[int]]:
        if isinstance(at, slice):
            return list(_StandInIds(self.texts[at], self.log))
        self.log.read_stand_in_ids = True
        return [zlib.crc32(token.encode()) % _STAND_IN_VOCABULARY for token in _STAND_IN_TOKEN.findall(self.texts[at])]


def _ignore(name: str, value: object) -> None:
    """Stand in for TRL's logging callbacks."""
