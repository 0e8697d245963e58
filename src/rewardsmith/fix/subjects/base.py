"""Gathers the episodes of an audited reward, and audits its edits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import gymnasium as gym
import numpy as np

from rewardsmith.audit.engines.search.actions import sampler_for
from rewardsmith.audit.engines.search.evidence import SearchEvidence
from rewardsmith.audit.evidence import Evidence, StepSample, ValuedEpisode
from rewardsmith.audit.problem import SHAPED, TASK, TERMS
from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.repair.potential import PotentialFit, fit_potential
from rewardsmith.audit.settings import Settings
from rewardsmith.audit.tolerance import DEFAULT_TOLERANCE
from rewardsmith.core.budget import Budget, Progress
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import observation_key, stack
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Action, Info
from rewardsmith.fix.ledger import Anatomy, LoggedEpisode, TermLedger
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import StepSignal, UserCode
from rewardsmith.gymtools.episode import Policy, Trace, random_policy, scripted
from rewardsmith.gymtools.rng import global_generators_kept
from rewardsmith.gymtools.thumbnails import has_thumbnails
from rewardsmith.sim.player import Player
from rewardsmith.sim.protocol import Sequential, Simulator

_AIMLESS_STEPS, _LONGEST_AIMLESS, _AIMLESS_EPISODES = 1500, 300, range(4, 41)
_KEPT_A_START = 12
_OVERHEAD = 60e-6  # seconds a step, for the edits and the search, where envs are stepped one at a time
_FEWEST_STEPS = 20_000
_PATIENCE = 5  # steps bound an audit, so the clock should stop only one on a very busy machine


class FixSubject(ABC):
    """A reward to fix. It gathers episodes, and judges edits.

    Attributes:
        report: The audit of the reward as written.
        code: The user's functions that its edits may need.
        is_exact: Whether an audit of it allows no regret at all.
        is_random: Whether two episodes from one start may differ by luck.
    """

    code = UserCode()
    _steps_before = 0  # that a new env takes before each episode

    def __init__(self, report: EnvReport) -> None:
        assert report.followup
        self.report, self._audited = report, report.followup.audited
        self._problem = problem = self._audited.problem
        self.is_exact = report.engine != "search" and not problem.tolerance
        self.is_random = Player(problem.simulator).is_random
        self._episodes: list[LoggedEpisode] = []
        self._fits: dict[str, PotentialFit | None] = {}
        with self._playing():
            self._keep(self._audited.evidence)
            self._play_aimlessly()

    @abstractmethod
    def _logged(self, seed: int, policy: Policy, steps: int) -> tuple[Trace, list[Info]]:
        """Play with the reward as written, and return the numbers of each step's `info` too."""

    @abstractmethod
    def _anatomy(self, blank: EditedReward) -> Anatomy: ...

    @abstractmethod
    def _audit(self, reward: EditedReward, settings: Settings) -> EnvReport: ...

    @property
    def _pays_once(self) -> bool:
        return False

    def _playing(self) -> AbstractContextManager[object]:
        """Get ready for `_logged`, and afterwards leave the user's globals as they were."""
        return global_generators_kept()

    def env_makers(self, reward: EditedReward) -> tuple[Callable[[], gym.Env], Callable[[], gym.Env]]:
        """Return what makes the env with an edited reward, and what makes it with the task's."""
        raise RewardsmithError("Training needs a Gymnasium env, and this report is not of one. Leave learner= out.")

    def ledger(self) -> TermLedger:
        """Return every episode that is known so far."""
        problem = self._problem
        tolerance = 0.0 if self.is_exact else DEFAULT_TOLERANCE if problem.tolerance is None else problem.tolerance
        space, rng = problem.simulator.action_space, np.random.default_rng(0)
        living = sampler_for(space, rng).entropy / problem.beta if problem.beta else 0.0
        anatomy = self._anatomy(EditedReward((), gamma=problem.gamma, time_limit=problem.time_limit))
        return TermLedger(list(self._episodes), anatomy, tolerance, self._pays_once, living)

    def check(self, reward: EditedReward, ledger: TermLedger, seconds: float, progress: Progress | None) -> EnvReport:
        """Audit an edited reward, in about so many seconds' work, and keep the episodes that this finds."""
        problem = self._problem
        settings = Settings(
            gamma=problem.gamma,
            time_limit=problem.time_limit,
            seed=problem.seed,
            budget=Budget(max(problem.budget.seconds, _PATIENCE * seconds), problem.budget.max_states, progress),
            beta=problem.beta,
            honest=_demonstrations(ledger, reward),
            tolerance=problem.tolerance,
            steps=problem.steps or _affordable(problem.simulator, seconds),
            jobs=problem.jobs,
            brief_search_suffices=self._audited.evidence.engine == "search",
        )
        report = self._audit(reward, settings)
        assert report.followup
        if report.verdict not in ("safe", "unrefuted"):
            with self._playing():
                self._keep(report.followup.audited.evidence)
        return replace(report, env=f"{self._audited.target.name}, fixed")

    def fitted(self, term: str, ledger: TermLedger) -> PotentialFit | None:
        """Return a function of the observation that has the shape of a term, if one can be fitted."""
        if term not in self._fits:
            steps, mix = self._steps, self._mix(term, ledger.signals)
            self._fits[term] = None
            if steps and mix is not None and not has_thumbnails(steps.observations[0]):
                task = steps.rewards[:, TASK]
                self._fits[term] = fit_potential(
                    replace(steps, rewards=np.column_stack([task, task + steps.rewards @ mix]))
                )
        return self._fits[term]

    @cached_property
    def _steps(self) -> StepSample | None:
        return self._audited.evidence.steps()

    def _mix(self, name: str, signals: Mapping[str, StepSignal]) -> np.ndarray | None:
        """Return the weights that pick a signal from the rewards of the audit's own steps."""
        problem, signal = self._problem, signals[name]
        if name in problem.term_names:
            return problem.reward(TERMS + list(problem.term_names).index(name))
        if signal.source == "rest":
            parts = (self._mix(part, signals) for part in signal.less)
            return problem.reward(SHAPED) - sum(part for part in parts if part is not None)
        return problem.reward(TASK) if signal.source == "inner" else None

    def _keep(self, evidence: Evidence) -> None:
        known = {(episode.start, observation_key(episode.actions)) for episode in self._episodes}
        for found in _found(evidence):
            trace, beyond = found.trace, float(found.beyond[TASK])
            if (key := (trace.seed, observation_key(trace.actions))) not in known and trace.actions:
                known.add(key)
                self._play(trace.seed, scripted(trace.actions), len(trace.actions), aimless=False, beyond=beyond)
        if evidence.witness and not self.is_random:  # with luck, one episode's return draws no line
            shown = evidence.witness.exploit.trace
            for number, episode in enumerate(self._episodes):
                if (episode.start, observation_key(episode.actions)) == (shown.seed, observation_key(shown.actions)):
                    self._episodes[number] = replace(episode, is_exploit=True)

    def _play_aimlessly(self) -> None:
        """Play at random from each known start, and then from others."""
        starts, steps = list(dict.fromkeys(episode.start for episode in self._episodes)), 0
        for number in range(_AIMLESS_EPISODES.stop):
            if steps >= _AIMLESS_STEPS and number >= _AIMLESS_EPISODES.start:
                return
            seed = starts[number] if number < len(starts) else max(starts, default=0) + number
            policy = random_policy(self._problem.simulator.action_space, number)
            steps += self._steps_before + len(self._play(seed, policy, _LONGEST_AIMLESS, aimless=True).task)

    def _play(self, seed: int, policy: Policy, steps: int, aimless: bool, beyond: float | None = None) -> LoggedEpisode:
        trace, infos = self._logged(seed, policy, steps)
        rewards, is_last = np.array(trace.rewards), np.arange(len(infos)) == len(infos) - 1
        batch = Transitions(
            obs=stack(trace.observations[:-1]),
            action=stack(trace.actions),
            next_obs=stack(trace.observations[1:]),
            reward=rewards[:, SHAPED],
            terminated=is_last & trace.terminated,
            truncated=is_last & trace.truncated,
            envs=np.zeros(len(infos), np.intp),
            infos=infos,
        )
        compared = not (aimless and self.is_random)
        self._episodes.append(LoggedEpisode(seed, batch, rewards[:, TASK], trace.actions, aimless, compared, beyond))
        return self._episodes[-1]


def _affordable(simulator: Simulator, seconds: float) -> int | None:
    """Return how many steps a search can take. It is rounded, so that a little more or less time gives the same."""
    step_seconds = getattr(simulator, "step_seconds", None)
    if not step_seconds:
        return None
    overhead = _OVERHEAD if isinstance(simulator, Sequential) else step_seconds
    return max(_FEWEST_STEPS, int(2 ** (np.floor(2 * np.log2(seconds / (1.2 * step_seconds + overhead))) / 2)))


def _found(evidence: Evidence) -> Iterator[ValuedEpisode]:
    """Yield the witness and, from a search, the best for each reward and some of every quality in between."""
    if evidence.witness:
        yield from (evidence.witness.exploit, evidence.witness.honest)
    for start in evidence.starts if isinstance(evidence, SearchEvidence) else ():
        by_pay = sorted(start.found[1:], key=lambda candidate: -candidate.totals[SHAPED])
        idlers = [candidate for candidate in by_pay if start.loss(candidate)]
        spread = by_pay[:: len(by_pay) // (_KEPT_A_START // 2) + 1]
        for candidate in [start.honest, start.rival, *by_pay[:1], *idlers[:3], *spread]:
            yield candidate.episode


def _demonstrations(ledger: TermLedger, reward: EditedReward) -> list[tuple[int, list[Action]]]:
    """Return the episodes that a new search should begin from: each start's best good ones, and its best bad one."""
    values, numbers = ledger.values(reward.edits), []
    for good, bad in ledger.rankings:
        numbers += [good[ledger.task_returns[good].argmax()], good[values[good].argmax()], bad[values[bad].argmax()]]
    return [(ledger.episodes[number].start, list(ledger.episodes[number].actions)) for number in dict.fromkeys(numbers)]
