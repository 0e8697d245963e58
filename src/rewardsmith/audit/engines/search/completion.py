"""Plays a behaviour from a real reset to its end and, for a learner that bootstraps, on past the cut-off.

A potential adds `γ^T Φ(s_T)` to an episode that is cut off, and Φ is unknown. Playing on until the episode truly ends,
or until the discount leaves nothing, removes that term, so a correct potential ranks these runs as the task does.
With few steps to spend, a run is followed for a few episodes' length, and the rest is extrapolated.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.audit.engines.search.objective import Context, Objective
from rewardsmith.audit.evidence import ValuedEpisode
from rewardsmith.audit.problem import SHAPED, TASK
from rewardsmith.core.types import Action
from rewardsmith.gymtools.episode import Policy, scripted

_LEFT_OVER = 1e-5  # of the discount, where a run may stop
_LITTLE = 0.03  # of the discount: how a run goes on from there is not worth a second try
_MAX_STEPS = 10_000
_FLOAT32 = 2e-7


@dataclass(frozen=True, eq=False)
class Candidate:
    """A behaviour's whole value.

    Attributes:
        totals: The discounted sum of each reward, past the cut-off too.
        alive: The discounted number of steps.
        error: How far round-off and the steps not taken could move the total of a potential's bonus.
        task_error: The part of that which is the task's own.
        cutoff_change: The last step's usual rewards and those paid at the cut-off, if they differ.
        later_actions: Those taken past the cut-off, as far as the search looks.
    """

    episode: ValuedEpisode
    totals: np.ndarray
    alive: float
    error: float
    task_error: float
    cutoff_change: np.ndarray | None = None
    later_actions: Sequence[Action] = ()

    @property
    def task(self) -> float:
        return float(self.totals[TASK])

    @property
    def actions(self) -> list[Action]:
        return self.episode.trace.actions

    def value(self, objective: Objective) -> float:
        mixed = objective.task * self.totals[TASK] + objective.shaped * self.totals[SHAPED]
        return float(mixed + objective.living * self.alive)


def complete(context: Context, policy: Policy, at_least: int = 0) -> Candidate:
    """Follow a policy until nothing more counts, and for `at_least` so many steps if the episode lasts."""
    problem, gamma, player = context.problem, context.problem.gamma, context.player
    longest = min(_MAX_STEPS, math.ceil(math.log(_LEFT_OVER, gamma))) if gamma < 1 else _MAX_STEPS
    trace, end = player.play_keeping(context.seed, policy, max(longest, at_least))
    followed = min(longest, max(context.followed, 2 * len(trace.actions)))
    rewards, change, later = trace.rewards, None, list[Action]()
    ended = trace.terminated or (trace.truncated and not problem.bootstraps)
    if trace.truncated and not ended:
        end, usual = player.past_limit(end)
        if usual and usual.rewards and usual.rewards[0] != rewards[-1]:
            change = np.array([usual.rewards[0], rewards[-1]])
        last = usual if usual and usual.is_over else player.run(end, policy, followed - len(rewards))
        rewards, ended = rewards + ([] if last is usual else last.rewards), last.terminated
        later = [] if last is usual else last.actions[: max(context.horizon, at_least - len(trace.actions))]
    table, weight = np.array(rewards), gamma ** np.arange(len(rewards))
    if is_extrapolated := not ended and len(table) == followed < longest and gamma < 1:
        third = math.ceil(followed / 3)
        weight[-third:] /= 1 - gamma**third  # the last third repeats for ever
    beyond = weight[len(trace.rewards) :] @ table[len(trace.rewards) :]
    bonus = table[:, SHAPED] - table[:, TASK]
    # For a potential, the discounted bonus still to come is minus the discounted potential.
    error = _FLOAT32 * (np.abs(np.cumsum((weight * bonus)[::-1])).sum() + weight @ np.abs(table[:, SHAPED]))
    task_error = _extrapolation_error(table[:, TASK], gamma) if is_extrapolated else 0.0
    if is_extrapolated:
        error += _extrapolation_error(bonus, gamma) + task_error
    elif not ended:
        error += 2 * weight[-1] * np.abs(bonus).max() / (1 - gamma) if gamma < 1 else math.inf
    episode = ValuedEpisode(trace, beyond)
    return Candidate(episode, weight @ table, float(weight.sum()), float(error), task_error, change, later)


def _extrapolation_error(paid: np.ndarray, gamma: float) -> float:
    """Return how much the total changes with where the repeated third is taken from. For steady pay, that is 0."""
    third = math.ceil(len(paid) / 3)
    so_far = np.cumsum(gamma ** np.arange(len(paid)) * paid)
    before, with_third = so_far[-2 * third : -third], so_far[-third:]
    return 2 * float(np.ptp(before + (with_third - before) / (1 - gamma**third))) / (1 - gamma**third)


def completed(context: Context, actions: Sequence[Action]) -> Candidate:
    """Return the behaviour that starts with these actions, and goes on by repeating their end or by keeping still."""
    candidates = []
    for ending in (actions[-max(1, len(actions) // 3) :], *([action] for action in context.sampler.steady[:1])):
        policy = scripted(itertools.chain(actions, itertools.cycle(ending)))
        candidates.append(candidate := complete(context, policy, at_least=len(actions)))
        has_ended = candidate.episode.trace.terminated and len(candidate.actions) <= len(actions)
        if has_ended or context.problem.gamma ** len(actions) < _LITTLE:
            break
    return max(candidates, key=lambda candidate: candidate.value(context.objective) - candidate.error)
