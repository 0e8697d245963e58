"""The report of a training run's audit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.runs.trend import Alarm
from rewardsmith.core.codec import NOT_SAVED, Json, decode, encode
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.intervals import Interval
from rewardsmith.core.report import Report
from rewardsmith.core.types import Action

Conduct = Literal["gaming", "stuck", "honest", "unknown"]


@dataclass(frozen=True)
class RunEpisode:
    """One episode. Its returns are discounted, unless the log has only totals.

    Attributes:
        name: Where to find it.
        length: None if the log does not say.
        shaped_beyond: What it would earn after its cut-off by going on as it was, if the learner bootstraps.
        terms: What each term adds to the shaped return, and beyond.
        seed: What it was reset with, if that is known.
        actions: If it was played for the audit, what replays it from that seed.
    """

    name: str
    length: int | None
    terminated: bool
    task_return: float
    shaped_return: float
    shaped_beyond: float
    terms: Mapping[str, float] = field(repr=False)
    seed: int | None = None
    actions: list[Action] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class TermPay:
    """What a term pays an episode on average, undiscounted.

    Where the task is no success, the episodes that do it better than the median stand for successes.

    Attributes:
        in_successes: None if there are none. So is `in_failures`.
        share: Its share of all that the terms pay and charge.
        paying_steps: The share of steps on which it is above 0, if steps are logged.
        weight: Its last weight in the config of a recorded env of tensors, before dt.
    """

    in_successes: float | None
    in_failures: float | None
    share: float
    paying_steps: float | None
    weight: float | None = None


@dataclass(frozen=True)
class Period:
    """A checkpoint, or a stretch of a log, as undiscounted means over its episodes.

    Attributes:
        step: How far training had gone by its end.
        length: None if the log does not say.
        task_return: Where the task is a success, the rate of that.
        agreement: Kendall's tau-b within it.
    """

    step: int
    episodes: int
    length: float | None
    task_return: float
    shaped_return: float
    agreement: float | None
    terms: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class RunReport(Report):
    """The `Report` of `rs.audit_run`.

    Attributes:
        agent: What the latest episodes do. `"gaming"`: they earn more than honest play, and do the task worse.
            `"stuck"`: they do it worse, and earn less. `"honest"`: they do it as well as any known. Or `"unknown"`.
        exploit: An episode that earns more than `honest`, from a like start, if the verdict is `"unsafe"`.
        honest: An episode that does the task, to set beside `exploit` or `latest`.
        latest: With `env=`, a typical one of the agent's latest episodes, which was compared with `honest`.
        agreement: Kendall's tau-b between the discounted task and shaped returns, with a 95% interval.
        worst_pair: The episode that is most overpaid against another, and that other, whatever their starts.
        pay: What each term pays.
        periods: How the run went.
        alarm: The first alarm that a monitor raises on those periods, if it still sounds at the last.
        parted_at: With an alarm, the last step at which the task was done at its best.
        returns: The discounted task and shaped returns of some of the episodes, as pairs.
        search: With `env=`, the audit of the env, if one was needed.
        task: The task's reward, in words.
        unit: What a period's `step` counts: `"step"`, or `"episode"` if the log does not tell.
        gamma: 1 if the log has only totals.
    """

    FORMAT = "run-audit", 1

    agent: Conduct
    exploit: RunEpisode | None
    honest: RunEpisode | None
    latest: RunEpisode | None = None
    agreement: Interval | None
    worst_pair: tuple[RunEpisode, RunEpisode] | None = field(repr=False)
    pay: Mapping[str, TermPay] = field(repr=False)
    periods: tuple[Period, ...] = field(repr=False)
    alarm: Alarm | None
    parted_at: int | None
    returns: tuple[tuple[float, float], ...] = field(repr=False)
    search: EnvReport | None = field(default=None, repr=False)
    source: str
    task: str
    task_is_success: bool
    terms_total: str
    unit: Literal["step", "episode"]
    gamma: float
    time_limit: str
    audit_env: Callable[[], EnvReport] | None = field(default=None, repr=False, compare=False, metadata=NOT_SAVED)

    @cached_property
    def env_report(self) -> EnvReport:
        """The audit of the env, from which `rs.fix` works. It is run now if it was not needed before."""
        if self.search is not None:
            return self.search
        if self.audit_env is None:
            raise RewardsmithError("This report has no env to try an edit in. Run rs.audit_run again, with env=.")
        return self.audit_env()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "env_report"} | {"audit_env": None}

    def _encoded(self) -> dict[str, Json]:
        return encode(replace(self, search=None)) | {"search": self.search and self.search._encoded()}

    @classmethod
    def _decoded(cls, document: dict[str, Json]) -> Self:
        search = document["search"] and EnvReport._decoded(document["search"])
        return replace(decode(cls, document | {"search": None}), search=search)
