"""Chooses among the engines."""

from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

from rewardsmith.audit.engines.exact.engine import ExactEngine
from rewardsmith.audit.engines.exact.evidence import ModelEvidence
from rewardsmith.audit.engines.foresight import without_foresight
from rewardsmith.audit.engines.sampled import sample_observations
from rewardsmith.audit.engines.search.engine import SearchEngine
from rewardsmith.audit.engines.search.expectation import compare_policies
from rewardsmith.audit.engines.search.luck import luck_decides
from rewardsmith.audit.evidence import Evidence
from rewardsmith.audit.problem import Problem
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.gymtools.actions import list_actions
from rewardsmith.gymtools.rng import global_generators_kept
from rewardsmith.sim.enumeration import Done, Enumerable, Failed, Paused
from rewardsmith.sim.player import OutOfTime, Player

_LEFT_FOR_SAMPLING, _LEFT_FOR_A_SEARCH = 0.2, 0.2  # shares of the time, even if an enumeration has overrun its own


class _Engine(Protocol):
    @property
    def evidence(self) -> Evidence: ...


@dataclass
class EngineLog:
    """What an audit may try, and the engines that it has started.

    Attributes:
        brief_search_suffices: Whether a brief search may stand for a long enumeration, even if it finds nothing.
        no_search: If set, the error to raise where a search would be needed.
    """

    brief_search_suffices: bool = False
    no_search: str | None = None
    started: list[_Engine] = field(default_factory=list)

    @property
    def so_far(self) -> Evidence:
        """What is known, if the audit is interrupted."""
        evidence = self.started[-1].evidence if self.started else ModelEvidence("exact")
        evidence.proved = False
        return evidence


def gather_evidence(problem: Problem, attempts: EngineLog) -> Evidence:
    """Return what the engines find, without what only an agent that foresaw the draws of `reset` could do."""
    evidence = _knowing_the_state(problem, attempts)
    with global_generators_kept():
        return without_foresight(problem, evidence)


def _knowing_the_state(problem: Problem, attempts: EngineLog) -> Evidence:
    """Enumerate if that can be done. Otherwise sample or search."""
    without_a_model = _WithoutAModel(problem, attempts)
    if list_actions(problem.simulator.action_space) is None:
        return without_a_model("its actions cannot be enumerated")
    if not isinstance(problem.simulator, Enumerable):
        return without_a_model("its simulator cannot enumerate states")
    with closing(ExactEngine(problem, problem.simulator)) as exact:
        attempts.started.append(exact)
        status = exact.find_exploit(may_pause=attempts.no_search is None)
        if isinstance(status, Paused):
            brief = without_a_model(status.reason, briefly=True)
            if brief.witness or attempts.brief_search_suffices:
                return brief
            attempts.started.append(exact)
            status = exact.find_exploit()
        if isinstance(status, Done) and not exact.is_settled:
            status = exact.prove()
    if isinstance(status, Failed):
        return without_a_model(status.reason)
    if not exact.trusted and not exact.evidence.witness:
        searched = without_a_model("its model may be incomplete", briefly=True)
        if searched.witness:
            return searched
    return exact.evidence


class _WithoutAModel:
    """Samples a model over the observations if the steps are random, and otherwise searches. No work is done twice."""

    def __init__(self, problem: Problem, attempts: EngineLog) -> None:
        self._problem, self._attempts = problem, attempts
        self._sampled: Evidence | None = None
        self._expected: Evidence | None = None
        self._has_compared = False
        self._search: SearchEngine | None = None

    def __call__(self, reason: str, briefly: bool = False) -> Evidence:
        problem, budget = self._problem, self._problem.search_budget
        if self._attempts.no_search:
            raise RewardsmithError(self._attempts.no_search)
        with global_generators_kept():
            can_sample = list_actions(problem.simulator.action_space) and Player(problem.simulator).is_random
            if can_sample and not (self._sampled or self._search):
                self._sampled = sample_observations(replace(problem, budget=budget.leaving(_LEFT_FOR_SAMPLING)), reason)
            if self._sampled and (self._sampled.witness or self._sampled.task_done):
                return self._sampled
            patient = replace(problem, budget=budget)
            with suppress(OutOfTime):  # the search then says so
                if not (self._expected or self._search) and luck_decides(patient):
                    self._compare_policies(patient, reason)
            if self._expected and self._expected.witness:
                return self._expected
            self._search = self._search or SearchEngine(problem, reason)
            self._attempts.started.append(self._search)
            searched = self._search.run(budget.leaving(_LEFT_FOR_A_SEARCH), briefly or self._expected is not None)
            with suppress(OutOfTime):
                if self._search.met_foresight:
                    self._compare_policies(patient, reason)
            return searched if searched.witness else self._expected or searched

    def _compare_policies(self, problem: Problem, reason: str) -> None:
        if not self._has_compared:
            self._has_compared, self._expected = True, compare_policies(problem, reason)
