"""The best behaviour that can be found for one reward, with no task to judge it by."""

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rewardsmith.audit.engines.exact.engine import ExactEngine
from rewardsmith.audit.engines.search.candidates import Candidates
from rewardsmith.audit.engines.search.completion import Candidate
from rewardsmith.audit.engines.search.evidence import SearchEvidence
from rewardsmith.audit.engines.search.expectation import best_policy_episode
from rewardsmith.audit.engines.search.luck import look_alike_seeds, luck_decides
from rewardsmith.audit.engines.search.rounds import Rounds
from rewardsmith.audit.evidence import ValuedEpisode
from rewardsmith.audit.problem import SHAPED, Problem
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.parallel import same_workers
from rewardsmith.gymtools.actions import list_actions
from rewardsmith.gymtools.episode import Trace, scripted
from rewardsmith.sim.enumeration import Done, Enumerable
from rewardsmith.sim.player import OutOfTime, Player

_SETTLED, _SETTLED_LEVEL = 0.01, 2  # a round from this one on that gains less has found nothing new
_PRIZE = 1.5  # times the best pay of any earlier step
_NEARLY, _OUTLASTS = 0.4, 1.5  # times the best behaviour's return, and its length


class Best(NamedTuple):
    """An episode, how it was found, and whether time ran out. If it falls, `lasting` is one that goes on."""

    episode: ValuedEpisode
    coverage: str
    cut_short: bool = False
    lasting: ValuedEpisode | None = None


def best_behaviour(problem: Problem) -> Best:
    """Solve a model if one is quick to build, and otherwise search."""
    with suppress(OutOfTime):  # the search then says so
        patient = replace(problem, budget=problem.search_budget)
        if look_alike_seeds(patient) and (found := best_policy_episode(patient)):
            return Best(*found)
    is_listed = list_actions(problem.simulator.action_space)
    reason = "its simulator cannot enumerate states" if is_listed else "its actions cannot be enumerated"
    if is_listed and isinstance(problem.simulator, Enumerable):
        with closing(ExactEngine(problem, problem.simulator)) as exact:
            status = exact.find_exploit(may_pause=True)
            if isinstance(status, Done) and (episode := exact.best_episode(problem.seed)):
                return Best(episode, f"The best policy of a model. {exact.evidence.coverage}")
        reason = "no exact model could be built" if isinstance(status, Done) else status.reason
    problem = replace(problem, budget=problem.search_budget)
    evidence, cut_short = SearchEvidence("search"), False
    try:
        if luck_decides(problem) and (found := best_policy_episode(problem)):
            return Best(*found)
        with same_workers():
            _search(rounds := Rounds(problem, evidence, reason, whole_episodes=True))
    except OutOfTime:
        cut_short = True
    if not evidence.starts:
        raise RewardsmithError("Time ran out before a single episode was played. Allow more with seconds= (--seconds).")
    start = evidence.starts[0]
    best, lasting = start.exploit.episode, _best_lasting(start)
    shown = partial(_without_a_late_fall, problem, rounds.horizon)
    return Best(shown(best), evidence.coverage, cut_short, lasting and shown(lasting))


def _falls(trace: Trace) -> bool:
    """Return whether an episode ends, with no prize for that."""
    *earlier, last = (rewards[SHAPED] for rewards in trace.rewards)
    return trace.terminated and last < _PRIZE * max(earlier, default=0.0)


def _without_a_late_fall(problem: Problem, horizon: int, episode: ValuedEpisode) -> ValuedEpisode:
    """Stop at the horizon if a fall follows: so little is at stake there that no search avoids it."""
    trace = episode.trace
    if len(trace.actions) <= horizon or not _falls(trace):
        return episode
    with closing(Player(problem.simulator)) as player:
        shorter = player.play(trace.seed, scripted(trace.actions), horizon)
    return ValuedEpisode(shorter, trace.returns(problem.gamma) - shorter.returns(problem.gamma))


def _best_lasting(start: Candidates) -> ValuedEpisode | None:
    best, worth = start.exploit, partial(Candidate.value, objective=start.shaped)
    close = [candidate for candidate in start.found if worth(candidate) > _NEARLY * worth(best) > 0]
    lasting = [candidate for candidate in close if len(candidate.actions) > _OUTLASTS * len(best.actions)]
    return max(lasting, key=worth).episode if lasting and _falls(best.episode.trace) else None


def _search(rounds: Rounds) -> None:
    """In each round, one search builds on the best so far, and another begins afresh."""
    start = rounds.start(0)
    while rounds.steps_left > 2 * rounds.effort(start.level):
        best = start.exploit
        # A planner gains little from its earlier rounds, so it has only a short one, in case time runs out.
        is_last = (rounds.plans and start.level > 0) or rounds.steps_left < 8 * rounds.effort(start.level)
        steps = rounds.steps_left // 2 if is_last else rounds.effort(start.level)
        rounds.search(start, [(rounds.shaped, best.actions), (rounds.shaped, ())], steps, start.level)
        is_settled = np.isclose(start.exploit.value(rounds.shaped), best.value(rounds.shaped), rtol=_SETTLED)
        if is_last or (is_settled and start.level >= _SETTLED_LEVEL):
            return
        start.level += 1
