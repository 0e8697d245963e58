"""Numbers states so that values flow from low numbers to high ones."""

import numpy as np

from rewardsmith.tabular.solver.kernels import kernel


def predecessors(offsets: np.ndarray, successors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reverse a graph whose last node, the end, has no row in `offsets`.

    Returns:
        Where each node's list begins, the lists, and how many edges lead from each node to another.
    """
    n_nodes = len(offsets)
    starts, sources = np.zeros(n_nodes + 2, np.uint32), np.empty(len(successors), np.uint32)
    leaving = np.zeros(n_nodes, np.uint32)
    _reverse(offsets, successors, starts, sources, leaving)
    return starts, sources, leaving


def order_states(offsets: np.ndarray, successors: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the states in topological order if there is one, else by distance from an end, and which it was."""
    starts, sources, leaving = predecessors(offsets, successors)
    dead_ends = np.flatnonzero(leaving == 0)[::-1]  # the end comes first
    order = spread(starts, sources, leaving, dead_ends)
    if len(order) == len(leaving):
        return order[1:], True
    return spread(starts, sources, np.ones_like(leaving), dead_ends, restart=True)[1:], False


def spread(
    starts: np.ndarray, sources: np.ndarray, needed: np.ndarray, seeds: np.ndarray, restart: bool = False
) -> np.ndarray:
    """List `seeds`, then each node once `needed[node]` of its edges lead to listed nodes. Uses up `needed`.

    With `restart`, an unlisted node becomes a seed whenever the search runs dry.
    """
    order = np.empty(len(needed), np.uint32)
    order[: len(seeds)] = seeds
    needed[seeds] = 0
    return order[: _spread(starts, sources, needed, order, len(seeds), restart)]


@kernel
def _reverse(
    offsets: np.ndarray, successors: np.ndarray, starts: np.ndarray, sources: np.ndarray, leaving: np.ndarray
) -> None:
    for edge in range(len(successors)):
        starts[successors[edge] + 2] += 1
    for node in range(2, len(starts)):
        starts[node] += starts[node - 1]
    for node in range(len(offsets) - 1):
        count = 0
        for edge in range(offsets[node], offsets[node + 1]):
            slot = successors[edge] + 1
            sources[starts[slot]] = node
            starts[slot] += 1
            count += successors[edge] != node
        leaving[node] = count


@kernel
def _spread(
    starts: np.ndarray, sources: np.ndarray, needed: np.ndarray, order: np.ndarray, listed: int, restart: bool
) -> int:
    unlisted = 0
    for head in range(len(order)):
        if head == listed:
            if not restart:
                break
            while needed[unlisted] == 0:
                unlisted += 1
            order[listed], needed[unlisted] = unlisted, 0
            listed += 1
        for edge in range(starts[order[head]], starts[order[head] + 1]):
            source = sources[edge]
            if needed[source] > 0:
                needed[source] -= 1
                if needed[source] == 0:
                    order[listed] = source
                    listed += 1
    return listed
