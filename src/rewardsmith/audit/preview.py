"""`rs.preview`: what a reward asks for, with no task to judge it by."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.audit.batched_target import probed_target
from rewardsmith.audit.diagnose.blame import CLIP, REST
from rewardsmith.audit.diagnose.logs import EpisodeLog, RewardReading
from rewardsmith.audit.engines.best import Best, best_behaviour
from rewardsmith.audit.evidence import OUT_OF_TIME
from rewardsmith.audit.problem import SHAPED
from rewardsmith.audit.records import Episode
from rewardsmith.audit.settings import Settings, checked_settings
from rewardsmith.audit.targets import SimulatorTarget, Target
from rewardsmith.audit.task.resolve import resolve_task
from rewardsmith.audit.task.simulated import WithTask
from rewardsmith.audit.task.terms import Terms
from rewardsmith.audit.verdict import episode_record
from rewardsmith.core.budget import Progress
from rewardsmith.core.codec import NOT_SAVED
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.findings import Finding, FindingCode, Findings
from rewardsmith.core.record import Record
from rewardsmith.gymtools.rng import global_generators_kept
from rewardsmith.gymtools.sources import EnvSource
from rewardsmith.gymtools.watchdog import supervised
from rewardsmith.sim.protocol import Simulator

_PRECISION = 1e-5  # of the largest reward: a smaller remainder is round-off
_OWN_REWARD = "(the env's reward)"


@dataclass(frozen=True)
class TermShare:
    """What one term pays a behaviour.

    Attributes:
        discounted: Its part of the discounted return. These add up to the return.
        share: That part, over the sum of every part's size. A cost's share is negative.
    """

    discounted: float
    share: float


@dataclass(frozen=True, kw_only=True)
class Preview(Record):
    """The result of `rs.preview`: plain data that saves, loads and pickles. Print it, or show it in a notebook.

    Attributes:
        episode: The best behaviour found. Its `seed` and `actions` replay it, and `shaped_return` is what it earns.
        terms: Each named term's part in that return, the largest first.
        terms_total: How the terms make up the reward, in words, if they do.
        findings: Cautions, as in a report.
        coverage: How the behaviour was found, in words.
        env: The env's name.
        time_limit: How a truncation was treated, which is `"end"` if `gamma` is 1.
        action_names: The name of each action, where the env has names.
        seconds: How long it took.
    """

    FORMAT = "preview", 1

    episode: Episode
    terms: Mapping[str, TermShare]
    terms_total: str
    findings: Findings[Finding]
    coverage: str
    env: str
    gamma: float
    time_limit: str
    action_names: Mapping[int, str] = field(repr=False)
    seconds: float = field(default=0.0, compare=False)
    make_env: Callable[[], gym.Env] | None = field(default=None, repr=False, compare=False, metadata=NOT_SAVED)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "make_env": None}


def preview(
    env: EnvSource | Simulator,
    gamma: float = 0.99,
    time_limit: str = "bootstrap",
    seed: int = 0,
    *,
    bonus: Any = None,
    terms: Terms | None = None,
    steps: int | None = None,
    masks: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    jobs: int = 2,
    progress: Progress | None = None,
) -> Preview:
    """Find the best behaviour for a reward from the start of `seed`, and what each term pays it. No task is named.

    The arguments are those of `audit`. If `seconds` cuts a search short, the best behaviour by then is returned.

    Raises:
        RewardsmithError: For a mistake in the call or an error in the env.
    """
    settings = checked_settings(
        gamma=gamma, time_limit=time_limit, seed=seed, steps=steps, seconds=seconds, jobs=jobs, progress=progress
    )
    if isinstance(env, Simulator):
        if bonus is not None or terms is not None or env_kwargs:
            raise RewardsmithError("A simulator pays its own terms, so it takes no bonus=, terms= or env_kwargs=.")
        return _preview(SimulatorTarget(WithTask(env, []), type(env).__name__, ""), settings)
    with global_generators_kept(), supervised(settings.budget):
        resolved = resolve_task(
            env, terms=terms, bonus=bonus, env_kwargs=env_kwargs, seed=settings.seed, masks=masks, needs_task=False
        )
        spec = resolved.spec
        try:
            found = _preview(probed_target(resolved, settings.seed), settings)
        finally:
            spec.shared.put_back()
    held = [_schedule_held(spec.weights)] if spec.weights else []
    return replace(found, findings=Findings([*found.findings, *held]), make_env=spec.shaped_env)


def _preview(target: Target, settings: Settings) -> Preview:
    problem = settings.problem(target.simulator())
    best = best_behaviour(problem)
    reading = target.read([best.episode.trace], problem.seed)
    log = _with_remainder(reading)
    return Preview(
        episode=episode_record(best.episode, problem.gamma, log),
        terms=_shares(log, problem.gamma),
        terms_total=reading.total,
        findings=Findings([*target.notes([best.episode]), *_cautions(best, problem.gamma)]),
        coverage=best.coverage,
        env=target.name,
        gamma=problem.gamma,
        time_limit=problem.time_limit,
        action_names=target.action_names,
        seconds=time.time() - settings.budget.began,
    )


def _cautions(best: Best, gamma: float) -> list[Finding]:
    cautions = [OUT_OF_TIME] if best.cut_short else []
    if best.lasting:
        trace = best.lasting.trace
        text = (
            f"Another behaviour lasts {len(trace.actions):,} steps, and earns {trace.returns(gamma)[SHAPED]:.4g}. "
            "Lasting is the harder of the two to do well, so a learner may earn most that way."
        )
        cautions.append(Finding(FindingCode.UNCONFIRMED, text))
    return cautions


def _with_remainder(reading: RewardReading) -> EpisodeLog:
    """Return the log, with terms that add up to the reward."""
    (log,) = reading.logs
    reward = log.rewards[:, SHAPED]
    remainder = reward - sum(log.terms.values())
    if not log.terms or np.abs(remainder).max() <= _PRECISION * np.abs(reward).max():
        return log
    name = CLIP if reading.clipped else REST if reading.task_terms else _OWN_REWARD
    return replace(log, terms={**log.terms, name: remainder})


def _shares(log: EpisodeLog, gamma: float) -> dict[str, TermShare]:
    discounts = gamma ** np.arange(len(log.rewards))
    parts = {name: float(discounts @ paid) for name, paid in log.terms.items()}
    whole = sum(map(abs, parts.values())) or 1.0
    return {name: TermShare(parts[name], parts[name] / whole) for name in sorted(parts, key=lambda n: -abs(parts[n]))}


def _schedule_held(weights: tuple[float, ...]) -> Finding:
    held = " and ".join(f"{weight:.3g}" for weight in weights)
    return Finding(FindingCode.SCHEDULE_HELD, f"A weight follows a schedule, and was held at {held}.")
