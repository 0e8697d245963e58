"""Modified policy iteration for models that never end and soon forget where they began.

There the slow part of the error is the same in every state, so it can be removed in one step (MacQueen, 1966).
"""

import numpy as np

from rewardsmith.tabular.soft import choose
from rewardsmith.tabular.solver.kernels import kernel
from rewardsmith.tabular.solver.layout import Layout
from rewardsmith.tabular.solver.problem import Problem, Update

_STEPS = 4  # of evaluation, for each improvement
_ROUNDS = 100
_DRIFT = 0.5  # the share of the values' uneven movement that is assumed to reach an action's lead


def solve_by_mixing(problem: Problem) -> Update | None:
    """Return the solution of a hard problem, or None as soon as the model turns out to mix slowly."""
    layout, gamma = problem.layout, problem.gamma
    payments, policy = choose(problem.rewards)
    chain, values = layout.chain(policy), np.append(payments, 0.0)
    leads, checked = np.zeros(layout.n_states), values
    for _ in range(_ROUNDS):
        values, first_spread, spread = _evaluate(chain, payments, gamma, values)
        target = problem.target(layout.round_off(values))
        if not spread <= max(first_spread / 2, target):
            return None
        leads -= _DRIFT * np.ptp((values - checked)[:-1])
        doubtful, checked = np.flatnonzero(leads <= 0), values
        previous = policy[doubtful]
        gain = _reconsider(*layout.lists, problem.rewards, gamma, values, doubtful, policy, leads)
        changed = doubtful[policy[doubtful] != previous]
        if max(spread, gain) <= target:
            update = problem.update(values)
            changed = np.union1d(changed, np.flatnonzero(update.policy != policy))
            if problem.settled(update) or not len(changed):
                return update
            policy = update.policy
        layout.redirect(chain, changed, policy[changed])
        payments[changed] = problem.rewards[changed, policy[changed]]
    return None


def _evaluate(chain: Layout, payments: np.ndarray, gamma: float, values: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Take a few steps, then shift all values alike. Also return how uneven the first and last steps were."""
    spreads = []
    for step in range(_STEPS):
        before, values = values, np.append(chain.back_up(payments, gamma, values), 0.0)
        if step in (0, _STEPS - 1):
            changes = (values - before)[:-1]
            low, high = changes.min(), changes.max()
            spreads.append(high - low)
    values[:-1] += gamma / (1 - gamma) * (low + high) / 2
    return values, spreads[0], spreads[-1]


@kernel
def _reconsider(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    states: np.ndarray,
    policy: np.ndarray,
    leads: np.ndarray,
) -> float:
    """Store the best action of each of `states` and its lead over the next. Return the most that a state gains."""
    n_actions, gain = rewards.shape[1], 0.0
    for state in states:
        best, second, current, choice = -np.inf, -np.inf, 0.0, 0
        for action in range(n_actions):
            row = np.uint64(state * n_actions + action)
            total = 0.0
            for outcome in range(offsets[row], offsets[row + np.uint64(1)]):
                total += probabilities[outcome] * values[successors[outcome]]
            value = rewards[state, action] + gamma * total
            current = value if action == policy[state] else current
            choice = action if value > best else choice
            second, best = max(second, min(best, value)), max(best, value)
        policy[state], leads[state], gain = choice, best - second, max(gain, best - current)
    return gain
