"""Subgoal discovery, and two ways to use subgoals."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph

from rewardsmith.core.errors import RewardsmithError, check_choice, check_count, check_gamma
from rewardsmith.core.observations import copied
from rewardsmith.core.types import Obs
from rewardsmith.skills.discovery.graph import betweenness, clustering
from rewardsmith.skills.discovery.salience import Salience, salience
from rewardsmith.skills.discovery.trajectories import diverse_density, frequency_gradient, l_cut, relative_novelty
from rewardsmith.skills.exploration.experience import Experience
from rewardsmith.skills.exploration.explorer import Source, explore
from rewardsmith.skills.options.option import Option, OptionSet, tabular_option
from rewardsmith.skills.options.planning import reach
from rewardsmith.terms import Potential, ValueTable

_BOTTLENECK_SCORES = {
    score.__name__: score
    for score in (betweenness, clustering, l_cut, relative_novelty, diverse_density, frequency_gradient)
}
METHODS = (*_BOTTLENECK_SCORES, "salience")


def find_subgoals(
    env: Source, method: str = "betweenness", *, count: int = 10, salient: Salience | None = None, seed: int = 0
) -> list[Obs]:
    """Return the observations that make the best subgoals, best first.

    - `"betweenness"`: the share of shortest paths through a state (Şimşek and Barto, 2008), sampled in a large graph.
    - `"clustering"`: lying between large clusters with few links (Mannor and others, 2004).
    - `"l_cut"`: how often it borders a good cut of a short trajectory (Şimşek, Wolfe and Barto, 2005).
    - `"relative_novelty"`: how often the steps after it are more novel than those before (Şimşek and Barto, 2004).
    - `"diverse_density"`: lying on successful episodes and off failed ones (McGovern and Barto, 2001).
    - `"frequency_gradient"`: unusual visits on successful episodes, or an unusual rise in reward (Digney, 1998).
    - `"salience"`: the rarity of the event that leads there.

    Trajectories are replayed from the explored model, for the env's own task and for random goals. All but `"salience"`
    return local maxima, each moved to a narrower neighbour that scores nearly as well. Otherwise they would name the
    cell before a doorway.

    Args:
        env: An env with finitely many observations and actions, the result of `explore`, or an `MDP`.
        method: `"betweenness"`, `"clustering"` or `"l_cut"`, which read the graph of transitions;
            `"relative_novelty"`, `"diverse_density"` or `"frequency_gradient"`, which read trajectories;
            or `"salience"`.
        count: The most subgoals to return.
        salient: For `"salience"`, a test as for `IntrinsicAgent`. By default, any rare change is salient.
        seed: Fixes the exploration and the method's own choices.
    """
    method, count = check_choice(method, "method", METHODS), check_count(count, "count")
    if salient is not None and method != "salience":
        raise RewardsmithError(f"{method!r} takes no salience test. Pass method='salience', or leave salient out.")
    mdp = explore(env, seed=seed)
    if method == "salience":
        states = salience(mdp, salient)[:count]
    else:
        states = _peaks(mdp, _BOTTLENECK_SCORES[method](mdp, np.random.default_rng(seed)), count)
    return [copied(mdp.observations[state]) for state in states]


def subgoal_options(env: Source, subgoals: Sequence[Obs], *, radius: int = 20) -> list[Option]:
    """Return an option for each subgoal, which takes the quickest safe way there.

    Args:
        env: The env, its experience, or an `MDP`.
        subgoals: Observations.
        radius: The option can start up to so many steps from its subgoal, and stops if it strays further.
    """
    mdp, radius = explore(env), check_count(radius, "radius")
    option_set, backwards, options = OptionSet(mdp.actions, ()), mdp.graph.T.tocsr(), []
    for goal in dict.fromkeys(mdp.states_of(subgoals)):
        distances = csgraph.dijkstra(backwards, indices=goal, unweighted=True, limit=radius)
        running = np.isfinite(distances) & (distances > 0)
        inside = running[mdp.origins]
        choices = reach(mdp, inside & (mdp.next_states == goal), ~inside | ~running[mdp.next_states])
        label = str(mdp.observations[goal])
        name = f"reach {label}" if len(label) <= 40 else f"reach state {goal}"
        options.append(tabular_option(name, mdp.observations, option_set, choices))
    return options


def subgoal_potential(env: Source, subgoals: Sequence[Obs], gamma: float, *, weight: float = 1.0) -> Potential:
    """Return shaping that draws any learner towards the subgoals, and keeps its optimal policy.

    The potential is `weight * gamma ** d`, where d is the number of steps to the nearest subgoal. It is 0 where no
    subgoal is in reach, and for unknown observations.

    Args:
        env: The env, its experience, or an `MDP`.
        subgoals: Observations.
        gamma: The learner's discount.
        weight: About the task value of standing on a subgoal.
    """
    mdp = explore(env)
    if not (goals := mdp.states_of(subgoals)):
        raise RewardsmithError("There are no subgoals, so the potential would do nothing. Try another method.")
    distances = csgraph.dijkstra(mdp.graph.T, indices=goals, unweighted=True, min_only=True)
    decay = min(check_gamma(gamma), 0.999)  # without a discount, the potential would be flat
    return Potential(ValueTable(decay**distances, mdp.observations), gamma, weight=weight, name="subgoals")


def _peaks(mdp: Experience, scores: np.ndarray, count: int) -> list[int]:
    """Return the local maxima, each moved to a neighbour that scores nearly as well in a narrower place.

    The cell before a doorway scores as highly as the doorway or more, because it also has its own room's traffic.
    """
    links, scores = mdp.links, np.where(mdp.terminal, 0, scores)
    narrowness = mdp.tension.sum(axis=1) / np.maximum(np.diff(links.indptr), 2)
    is_peak = (scores > 0) & (scores >= (links * scores).max(axis=1).toarray())

    def around(state: int) -> list[int]:
        return [state, *links.indices[links.indptr[state] : links.indptr[state + 1]].tolist()]

    chosen: list[int] = []
    for peak in sorted(np.flatnonzero(is_peak).tolist(), key=lambda state: -scores[state]):
        state = max(around(peak), key=lambda state: max(scores[state], 0) ** 0.5 * narrowness[state])
        if len(chosen) < count and set(chosen).isdisjoint(around(state)):
            chosen.append(state)
    return chosen
