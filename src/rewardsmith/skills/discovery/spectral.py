"""Eigenoptions (Machado, Bellemare and Bowling, 2017): climbs of the smoothest functions on the state graph."""

import numpy as np
from scipy.sparse import csgraph, csr_array, eye_array
from scipy.sparse.linalg import eigsh

from rewardsmith.core.arrays import NONE
from rewardsmith.core.errors import check_count, check_range
from rewardsmith.skills.exploration.experience import Experience
from rewardsmith.skills.exploration.explorer import Source, explore
from rewardsmith.skills.options.option import Option, OptionSet, tabular_option
from rewardsmith.tabular import MDP, solve

MAX_COUNT = 200
_GAMMA = 0.9


def eigenoptions(env: Source, *, count: int = 8) -> list[Option]:
    """Return options that climb and descend the eigenvectors of the normalised Laplacian, smoothest first.

    It follows Machado and others (2017).

    Args:
        env: The env, its experience, or an `MDP`.
        count: The most options to return, up to 200. Each eigenvector gives two.
    """
    mdp, count = explore(env), check_count(check_range(count, "count", 1, MAX_COUNT), "count")
    option_set, stoppable, options = OptionSet(mdp.actions, ()), _with_stop_action(mdp), []
    origins = stoppable.per_outcome(np.arange(mdp.n_states))
    for number, vector in enumerate(smooth_vectors(mdp.links, (count + 1) // 2), 1):
        for sign, heights in (("+", vector), ("-", -vector)):
            solution = solve(stoppable.with_rewards(heights[stoppable.next_states] - heights[origins]), _GAMMA)
            choices = np.where(solution.values > 1e-9, solution.policy, NONE)
            if (choices != NONE).any():
                options.append(tabular_option(f"eigenvector {sign}{number}", mdp.observations, option_set, choices))
    return options[:count]


def smooth_vectors(links: csr_array, count: int) -> np.ndarray:
    """Return the Laplacian's eigenvectors with the smallest eigenvalues above 0, one a row."""
    linked = np.flatnonzero(np.diff(links.indptr))
    graph = links[linked][:, linked]
    trivial = csgraph.connected_components(graph, directed=False)[0]
    laplacian, wanted = csgraph.laplacian(graph, normed=True), trivial + count
    first_guess = np.random.default_rng(0).random(len(linked))
    if 4 * wanted >= len(linked):
        values, vectors = np.linalg.eigh(laplacian.toarray())
    elif _is_well_mixed(graph):
        complements, vectors = eigsh(eye_array(len(linked)) - laplacian, wanted, which="LA", v0=first_guess)
        values = 1 - complements
    else:
        values, vectors = eigsh(laplacian.tocsc(), wanted, sigma=-1e-6, v0=first_guess)
    chosen = np.argsort(values)[:wanted]
    chosen = chosen[values[chosen] > 1e-11][:count]
    rows = np.zeros((len(chosen), links.shape[0]))
    rows[:, linked] = vectors[:, chosen].T
    return rows


def _is_well_mixed(graph: csr_array) -> bool:
    """Return whether a graph is far wider than a plane. Then iterating is quick, and a factorisation fills in."""
    distances = csgraph.dijkstra(graph, indices=0, unweighted=True)
    return np.bincount(distances[np.isfinite(distances)].astype(int)).max() > 10 * len(distances) ** 0.5


def _with_stop_action(mdp: Experience) -> MDP:
    """Return the model with a last action that ends in place. Steps that end the episode get nowhere either."""
    after, states = mdp.offsets[mdp.n_actions :: mdp.n_actions], np.arange(mdp.n_states)
    sizes = np.column_stack([np.diff(mdp.offsets).reshape(mdp.shape), np.ones_like(states)])
    probabilities = np.insert(mdp.probabilities, after, 1)
    return MDP(
        n_actions=mdp.n_actions + 1,
        offsets=np.append(0, sizes.cumsum()),
        next_states=np.insert(np.where(mdp.terminated, mdp.origins, mdp.next_states), after, states),
        probabilities=probabilities,
        rewards=np.zeros_like(probabilities),
        terminated=np.insert(mdp.terminated, after, True),
        start=mdp.start,
    )
