"""Methods that score each state as a subgoal by reading trajectories."""

import numpy as np
from scipy import linalg
from scipy.stats import zscore

from rewardsmith.skills.experience import Experience
from rewardsmith.skills.walks import attempt_tasks, wander

_NOVELTY_LAG = 7
_NOVELTY_THRESHOLD = 2.0
_CUT_WINDOW = 500
_CUT_THRESHOLD = 0.05
_PRIOR_VISITS = 10  # added to the visits in a hit rate, so that a few lucky hits do not win


def frequency_gradient(world: Experience, rng: np.random.Generator) -> np.ndarray:
    """Digney (1998): how unusual a state is, either in its visits or in the rise of reward on entering it."""
    visits = np.zeros(world.n_states)
    for attempts in attempt_tasks(world, rng):
        visits += attempts.visited[attempts.succeeded].sum(axis=0)
    chances = world.probabilities * (world.observed & ~world.terminated & (world.origins != world.next_states))

    def mean_on_entering(values: np.ndarray) -> np.ndarray:
        totals, weights = (np.bincount(world.next_states, w, world.n_states) for w in (chances * values, chances))
        return totals / np.maximum(weights, 1e-12)

    pay = mean_on_entering(world.rewards)
    entered = mean_on_entering(np.ones(1)) > 0
    rises = mean_on_entering((pay[world.next_states] - pay[world.origins]) * entered[world.origins])
    return np.max([zscore(s) if np.ptp(s) > 1e-9 else np.zeros_like(s) for s in (visits, rises.clip(0))], axis=0)


def diverse_density(world: Experience, rng: np.random.Generator) -> np.ndarray:
    """McGovern and Barto (2001): lying on the episodes that succeed, and off those that fail, in task after task.

    A bag holds a state with chance 0.9 if it visits it, and 0.1 if not. Each task's density is scaled to two bags of
    each kind, and taken relative to that of a state which no bag visits.
    """
    scores = np.zeros(world.n_states)
    for attempts in attempt_tasks(world, rng):
        positive, negative = attempts.visited[attempts.succeeded], attempts.visited[~attempts.succeeded]
        margin = positive.sum(axis=0) / max(len(positive), 1) - negative.sum(axis=0) / max(len(negative), 1)
        scores += (0.9 / 0.1) ** (2 * margin) - 1
    return scores


def relative_novelty(world: Experience, rng: np.random.Generator) -> np.ndarray:
    """Şimşek and Barto (2004): the share of a state's visits that lead on to much newer states than came before."""
    hits, visits = np.zeros(world.n_states), np.full(world.n_states, _PRIOR_VISITS)
    length = int(np.clip(4 * world.n_states, 50, 1000))
    for walk in wander(world, int(np.clip(2 * world.n_states, 1000, 5000)), length, rng):
        totals = np.convolve(_visit_numbers(walk), np.ones(_NOVELTY_LAG))[_NOVELTY_LAG - 1 : len(walk)]
        novelty_ratios = np.sqrt(totals[:-_NOVELTY_LAG] / totals[_NOVELTY_LAG:])
        states = walk[_NOVELTY_LAG : _NOVELTY_LAG + len(novelty_ratios)]
        np.add.at(visits, states, 1)
        np.add.at(hits, states[novelty_ratios > _NOVELTY_THRESHOLD], 1)
    return hits / visits


def l_cut(world: Experience, rng: np.random.Generator) -> np.ndarray:
    """Şimşek, Wolfe and Barto (2005): the share of a state's windows of experience in which it borders a good cut."""
    windows = wander(world, int(np.clip(world.n_states, 300, 2000)), _CUT_WINDOW + 1, rng)
    cuts = [(np.unique(walk), *_best_cut(walk)) for walk in windows]
    hits, visits = np.zeros(world.n_states), np.full(world.n_states, _PRIOR_VISITS)
    costs = sorted(cost for _, cost, _ in cuts)
    threshold = max([_CUT_THRESHOLD, *costs[: len(costs) // 4]])  # a small or dense graph has no cut that good
    for states, cost, border in cuts:
        visits[states] += 1
        hits[border] += cost <= threshold
    return hits / visits


def _visit_numbers(walk: np.ndarray) -> np.ndarray:
    """Return how often each step's state has been visited so far, that step included."""
    order = np.argsort(walk, kind="stable")
    numbers = np.empty(len(walk))
    numbers[order] = np.arange(1, len(walk) + 1) - np.searchsorted(walk[order], walk[order])
    return numbers


def _best_cut(walk: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the lowest normalised cut along the second eigenvector of a walk's graph, and the states at that cut."""
    states, path = np.unique(walk, return_inverse=True)
    weights = np.zeros((len(states), len(states)))
    np.add.at(weights, (path[:-1], path[1:]), 1)
    weights += weights.T
    degrees = weights.sum(axis=1)
    order = np.argsort(linalg.eigh(np.diag(degrees) - weights, np.diag(degrees), subset_by_index=[1, 1])[1][:, 0])
    weights = weights[np.ix_(order, order)]
    volumes = np.cumsum(degrees[order])[:-1]
    crossing = volumes - 2 * np.cumsum(np.tril(weights).sum(axis=1))[:-1]
    costs = crossing / volumes + crossing / (degrees.sum() - volumes)
    split = costs.argmin() + 1
    across = weights[:split, split:]
    return costs.min(), states[order][np.concatenate([across.any(axis=1), across.any(axis=0)])]
