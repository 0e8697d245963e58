"""Adds up blocks of steps into episodes, as training goes."""

import warnings
from collections.abc import Mapping

import numpy as np

from rewardsmith.audit.runs.episodes import SUMS, TOTAL, Episodes, Segments, own_terms, paid_terms, task_sums, with_rest
from rewardsmith.audit.runs.infos import flattened
from rewardsmith.audit.runs.naming import TASK_REWARD, LoggedTask, TaskNaming, TermLayout, missing_task, no_task
from rewardsmith.audit.runs.steps import StepBlock
from rewardsmith.core.errors import RewardsmithError

_EPISODES_TO_FIND_KEY = 100
_STEPS_TO_FIT = 200
_WHERE = "the env's info"


class Tally:
    """Keeps the sums of the episode that each env is in.

    Attributes:
        steps: How many have been taken.
    """

    def __init__(self, naming: TaskNaming, gamma: float, bootstraps: bool) -> None:
        self._naming, self._gamma, self._bootstraps = naming, gamma, bootstraps
        self.steps = self._episodes = self._steps_fitted = 0
        self._open: dict[tuple[str, str], np.ndarray] = {}  # each env's sums so far
        self._scores = np.zeros(0)
        self._task: LoggedTask | None = None
        self._layout = TermLayout(None, frozenset())
        self._keys: dict[str, None] = {}
        self._names: dict[str, None] = {}

    def add(self, block: StepBlock, envs: int) -> tuple[Episodes, np.ndarray] | None:
        """Return the episodes that end in a block, if any do, and the env of each."""
        if not np.isfinite(block.rewards).all():
            raise RewardsmithError("The env paid a reward that is NaN or infinite. Make every reward a finite number.")
        columns = dict(flattened(block.info))
        terms = {name: np.nan_to_num(values) for name, values in flattened(self._naming.reader.logged(block.info))}
        self._keys |= dict.fromkeys(columns)
        self._names |= dict.fromkeys(terms)
        self._learn(block, columns, terms)
        lasts = block.firsts + block.counts - 1
        ended = (block.terminated | block.truncated)[lasts]
        segments = Segments(block.firsts, block.step, ended, self._gamma)
        paid = {("reward", ""): block.rewards} | {("term", name): values for name, values in terms.items()}
        if self._task and self._task.kind in ("success", "score", "reward"):
            paid["task", ""] = self._task_pay(block, segments, columns.get(self._task.keys[0]), envs)
        sums = self._carried(block, {key: segments.sums(values) for key, values in paid.items()}, envs)
        ranks = np.argsort(np.argsort(block.order))
        before, self.steps = self.steps, self.steps + len(block.step)
        if not ended.any():
            return None
        done = np.flatnonzero(ended)[np.argsort(block.order[lasts[ended]])]
        task = self._checked_task(len(done))
        sums = {key: values[:, done] for key, values in sums.items()}
        reward = sums["reward", ""]
        named = paid_terms({name: values for (kind, name), values in sums.items() if kind == "term"}, self._layout)
        of_task = sums["task", ""] if ("task", "") in sums else task_sums(task, named, reward)
        named = with_rest(named, reward - of_task * self._layout.beside_task, self._layout)
        episodes = Episodes(
            steps=before + ranks[lasts[done]] + 1,
            length=block.step[lasts[done]] + 1,
            terminated=block.terminated[lasts[done]],
            reward=reward,
            task=of_task,
            terms=named,
            task_terms=own_terms(task, self._layout),
            task_is_success=task.kind == "success",
            task_is_paid=task.is_part_of_reward,
            starts=block.starts[done],
            gamma=self._gamma,
            bootstraps=self._bootstraps,
        )
        return episodes, block.envs[done]

    def _learn(self, block: StepBlock, columns: Mapping[str, np.ndarray], terms: dict[str, np.ndarray]) -> None:
        """Find the task and how the terms add up, from the first steps that can tell."""
        own = np.nan_to_num(columns[TASK_REWARD]) if TASK_REWARD in columns else None
        if self._task is None:
            is_shaped = own is not None and bool((own != block.rewards).any())
            self._task = self._naming.found(columns, terms, is_shaped)
        paying = int(np.count_nonzero(block.rewards))
        if terms and self._steps_fitted < min(paying, _STEPS_TO_FIT):
            beside = own if self._task and self._task.kind == "reward" else None
            self._layout = TermLayout.fitted(self._naming, terms, block.rewards, beside, block.firsts.tolist())
            self._steps_fitted = paying

    def _task_pay(self, block: StepBlock, segments: Segments, logged: np.ndarray | None, envs: int) -> np.ndarray:
        assert self._task
        logged = np.full(len(block.step), np.nan) if logged is None else logged
        goes_on = block.step[block.firsts] > 0
        if self._task.kind == "success":
            so_far = self._open.get(("task", ""), np.zeros((SUMS, envs)))[TOTAL, block.envs]
            return segments.firsts_true(logged, already=goes_on & (so_far > 0))
        if self._task.kind == "reward":
            return np.nan_to_num(logged)
        self._scores = self._scores if len(self._scores) else np.zeros(envs)
        at_reset = dict(flattened(block.reset_info)).get(self._task.keys[0], np.nan)
        rises, after = segments.rises(logged, np.where(goes_on, self._scores[block.envs], at_reset))
        latest = _latest(block)
        self._scores[block.envs[latest]] = after[latest]
        return rises

    def _carried(
        self, block: StepBlock, sums: dict[tuple[str, str], np.ndarray], envs: int
    ) -> dict[tuple[str, str], np.ndarray]:
        """Return each segment's sums with those of its episode's earlier steps, and keep each env's latest."""
        goes_on, latest = block.step[block.firsts] > 0, _latest(block)
        for key in self._open | sums:
            kept = self._open.setdefault(key, np.zeros((SUMS, envs)))
            sums[key] = sums.get(key, 0.0) + kept[:, block.envs] * goes_on
            kept[:, block.envs[latest]] = sums[key][:, latest]
        return sums

    def _checked_task(self, ended: int) -> LoggedTask:
        """Refuse a task that whole episodes never logged, unless it may be logged only when it is done."""
        if self._task is None:
            raise no_task(_WHERE, self._keys, self._names)
        before, self._episodes = self._episodes, self._episodes + ended
        if before < _EPISODES_TO_FIND_KEY and (missing := missing_task(self._task, _WHERE, self._keys, self._names)):
            message, is_slip = missing
            if is_slip:
                raise RewardsmithError(message)
            if self._episodes >= _EPISODES_TO_FIND_KEY:
                effect = "So the task counts as never done, and any alarm rests on that."
                warnings.warn(f"After {self._episodes} episodes: {message} {effect}", stacklevel=2)
        return self._task


def _latest(block: StepBlock) -> np.ndarray:
    """Return each env's last segment."""
    return np.flatnonzero(np.diff(block.envs, append=-1))
