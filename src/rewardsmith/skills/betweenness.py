"""Betweenness (Şimşek and Barto, 2008): the share of all shortest paths that pass through a state."""

import numpy as np

from rewardsmith.skills.experience import Experience
from rewardsmith.tabular.learners.choices import kernel

MAX_SOURCES = 2000  # in a larger graph, paths start from a sample of the states


def betweenness(world: Experience, rng: np.random.Generator) -> np.ndarray:
    """Return each state's betweenness in the directed graph of transitions."""
    graph, n_states = world.graph, world.n_states
    scores, order = np.zeros(n_states), np.empty(n_states, dtype=np.int64)
    for source in rng.permutation(n_states)[:MAX_SOURCES].tolist():
        _add_paths(scores, graph.indptr, graph.indices, source, order, np.zeros((3, n_states)))
    return scores


@kernel
def _add_paths(
    scores: np.ndarray, first_edge: np.ndarray, targets: np.ndarray, source: int, order: np.ndarray, zeros: np.ndarray
) -> None:
    """One source's pass of Brandes (2001). SciPy has no betweenness, and NetworkX's is interpreted."""
    depth, paths, credit = zeros[0], zeros[1], zeros[2]
    order[0], depth[source], paths[source] = source, 1, 1
    found, done = 1, 0
    while done < found:
        state = order[done]
        done += 1
        for target in targets[first_edge[state] : first_edge[state + 1]]:
            if not depth[target]:
                order[found], depth[target] = target, depth[state] + 1
                found += 1
            if depth[target] > depth[state]:
                paths[target] += paths[state]
    for state in order[found - 1 : 0 : -1]:
        for target in targets[first_edge[state] : first_edge[state + 1]]:
            if depth[target] > depth[state]:
                credit[state] += paths[state] / paths[target] * (1 + credit[target])
        scores[state] += credit[state]
