"""HEXQ (Hengst, 2002): a level of options for each variable, from the fastest changing to the slowest."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from rewardsmith.skills.exits import Hierarchy
from rewardsmith.skills.exploration import Source, explore
from rewardsmith.skills.options import Option
from rewardsmith.skills.planning import OptionModel
from rewardsmith.skills.variables import Factors, Variables, joint_labels


def hexq_options(env: Source, factors: Factors | None = None) -> list[Option]:
    """Return an option for each exit: a choice that can change a slower variable or end the episode.

    The first level moves the fastest variable with the env's actions. Each later level moves the next variable, and
    the region of the level below, by calling that level's options.

    Args:
        env: The env, its experience, or an `MDP`.
        factors: Returns an observation's variables. By default each of its numbers is one.
    """
    world = explore(env)
    variables = Variables.of(world, factors).checked("HEXQ")
    order = np.argsort(-(world.probabilities @ variables.changes(world)), kind="stable").tolist()
    hierarchy, regions = Hierarchy(world), np.zeros(world.n_states, dtype=int)
    choices = list(range(world.n_actions))
    ending = list((world.expectation(world.terminated) > 0).T)
    for level, variable in enumerate(order[:-1]):
        labels, slower = joint_labels(regions, variables.codes[:, variable]), variables.labels(order[level + 1 :])
        exits = {
            choice: np.isin(
                labels, labels[hierarchy.tried[choice] & (ending[choice] | _changes(hierarchy.models[choice], slower))]
            )
            for choice in choices
        }
        abstract = hierarchy.abstract(labels, {choice: ~at for choice, at in exits.items()})
        moves = (
            abstract.per_outcome(np.arange(abstract.n_states))[~abstract.terminated],
            abstract.next_states[~abstract.terminated],
        )
        graph = csr_array((np.ones(len(moves[0])), moves), shape=(abstract.n_states,) * 2)
        region_of_label = csgraph.connected_components(graph, connection="strong")[1]
        first_new = len(hierarchy.models)
        for choice, at in exits.items():
            for label in np.unique(labels[at]).tolist():
                here = labels == label
                context = variables.describe(int(here.argmax()), [variable])
                if regions.any():
                    context += f" in region {regions[here][0]}"
                hierarchy.add_exit(context, abstract, choices, labels, here, choice)
                ending.append(np.isin(slower, slower[here & ending[choice]]) & np.isin(regions, regions[here]))
        regions, choices = region_of_label[labels], list(range(first_new, len(hierarchy.models)))
        if not choices:
            break
    return hierarchy.options


def _changes(model: OptionModel, labels: np.ndarray) -> np.ndarray:
    """Return the states from which a choice can lead to another label."""
    left, reached = model.arrivals.nonzero()
    return np.bincount(left, labels[left] != labels[reached], len(labels)) > 0
