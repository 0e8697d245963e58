"""Trajectories, replayed from experience: aimless walks, and attempts at tasks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_array

from rewardsmith.skills.experience import Experience
from rewardsmith.tabular.learners.choices import kernel
from rewardsmith.tabular.learners.tables import NONE

_TASKS = 240
_OWN_TASK_EVERY = 4
_PULLS = np.repeat([0.0, 6.0], 10)  # half of the attempts come before learning, and half after


@dataclass(frozen=True)
class Attempts:
    """Several episodes of one task.

    Attributes:
        visited: Whether each episode met each state, leaving out those near the start and the goal.
        succeeded: Whether each episode reached the goal.
    """

    visited: np.ndarray
    succeeded: np.ndarray


def wander(world: Experience, count: int, length: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the states of random walks from random states. They leave out steps that stay in place or end."""
    graph = world.roaming_graph
    if not graph.nnz:
        return
    for start in rng.choice(np.flatnonzero(np.diff(graph.indptr)), count):
        walk = _walks(graph, np.ones(world.n_states), start, np.zeros(1), length, rng)[0]
        yield walk[walk != NONE]


def attempt_tasks(world: Experience, rng: np.random.Generator) -> Iterator[Attempts]:
    """Yield attempts at the env's own goal, if it has one, and at getting from one random state to another."""
    backwards, own_goals = csr_array(world.graph.T), _own_goals(world)
    for task in range(_TASKS):
        is_own = len(own_goals) and task % _OWN_TASK_EVERY == 0
        goals = own_goals if is_own else rng.integers(world.n_states, size=1)
        distances = csgraph.dijkstra(backwards, indices=goals, unweighted=True, min_only=True)
        starts = np.flatnonzero(np.isfinite(distances) & (distances > 1) & (world.start > 0 if is_own else True))
        if len(starts):
            start = rng.choice(starts)
            walks = _walks(world.graph, distances, start, _PULLS, 3 * int(distances[start]), rng)
            visited = np.zeros((len(walks), world.n_states + 1), dtype=bool)  # the last column takes the padding
            np.put_along_axis(visited, walks, True, axis=1)
            midway = abs(distances / distances[start] - 0.5) <= 0.3
            yield Attempts(visited[:, :-1] & midway, np.isin(walks, goals).sum(axis=1) > 0)


def _own_goals(world: Experience) -> np.ndarray:
    """Return where the best-paid steps lead, preferring those that end the episode, unless that is most states."""
    best = world.observed & (world.rewards == world.rewards[world.observed].max())
    goals = np.unique(world.next_states[best & world.terminated if (best & world.terminated).any() else best])
    return goals if len(goals) < world.n_states / 2 else goals[:0]


def _walks(
    graph: csr_array, distances: np.ndarray, start: int, pulls: np.ndarray, length: int, rng: np.random.Generator
) -> np.ndarray:
    walks = np.full((len(pulls), length), NONE)
    walks[:, 0] = start
    _fill_walks(walks, graph.indptr, graph.indices, graph.data, distances, pulls, rng.random(walks.shape))
    return walks


@kernel
def _fill_walks(
    walks: np.ndarray,
    first_edge: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    distances: np.ndarray,
    pulls: np.ndarray,
    draws: np.ndarray,
) -> None:
    """Extend each walk up to a goal or a dead end. A step that nears the goal is `1 + pull` times as likely."""
    for walk in range(len(walks)):
        for step in range(1, walks.shape[1]):
            state, total = walks[walk, step - 1], 0.0
            if state == NONE or distances[state] == 0:
                break
            draw = draws[walk, step]
            for edge in range(first_edge[state], first_edge[state + 1]):
                weight = weights[edge] * (1 + pulls[walk] * (distances[targets[edge]] < distances[state]))
                total += weight
                share = weight / total  # reservoir sampling, with the draw stretched back onto [0, 1)
                if draw < share:
                    walks[walk, step], draw = targets[edge], draw / share
                else:
                    draw = (draw - share) / (1 - share)
