"""Options that reach a context and then make one choice there.

- HEXQ (Hengst, 2002): a level of options for each variable, from the fastest changing to the slowest.
- VISA (Jonsson and Barto, 2005): options that change each variable, found from which variables influence which.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_array

from rewardsmith.core.arrays import NONE
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.skills.discovery.variables import Factors, Variables, joint_labels
from rewardsmith.skills.exploration.experience import Experience
from rewardsmith.skills.exploration.explorer import Source, explore
from rewardsmith.skills.options.option import RULE, Option, OptionSet, tabular_option
from rewardsmith.skills.options.planning import (
    SKILL_GAMMA,
    OptionModel,
    choice_models,
    chosen_steps,
    option_model,
    reach,
    semi_mdp,
)
from rewardsmith.tabular.mdp import MDP

MAX_EXITS = 200
_NOISE = 2.5  # over the root of the tries: five standard errors of the least certain frequency


@dataclass(frozen=True)
class Abstraction:
    """A smaller MDP, with the state of it that each real state has, and the choice that each of its actions makes."""

    mdp: MDP
    labels: np.ndarray
    choices: list[int]


class Hierarchy:
    """Options so far, each able to call those before it.

    Attributes:
        options: The options.
        models: The model of each action, and then of each option.
        tried: For each of those, the states in which it can start and what it does is known.
    """

    def __init__(self, mdp: Experience) -> None:
        self._mdp = mdp
        self.options: list[Option] = []
        self.models = choice_models(mdp, OptionSet(mdp.actions, ()), SKILL_GAMMA)
        self.tried = list(mdp.tries.T > 0)

    def abstract(self, labels: np.ndarray, usable: dict[int, np.ndarray]) -> Abstraction:
        """Return the MDP over labels. Its actions are the choices in `usable`, each averaged over the given states."""
        states = np.arange(len(labels))
        members = csr_array((np.ones(len(labels)), (states, labels)))
        models = []
        for choice, where in usable.items():
            weights = where & self.tried[choice]
            counts = np.bincount(labels, weights)
            mean = csr_array((weights / np.maximum(counts, 1)[labels], (labels, states)))
            models.append(OptionModel(counts > 0, np.zeros(len(counts)), mean @ self.models[choice].arrivals @ members))
        menus = np.tile(np.arange(len(models)), (members.shape[1], 1))
        return Abstraction(semi_mdp(models, menus, SKILL_GAMMA), labels, list(usable))

    def add_exit(self, context: str, abstract: Abstraction, at: np.ndarray, last: int) -> int:
        """Add the option that moves until it is `at` a context, and then makes its last choice. Return its number."""
        if len(self.options) == MAX_EXITS:
            raise RewardsmithError(
                f"The variables have over {MAX_EXITS} exits, so they do not form a hierarchy. "
                "Pass factors=, to merge the variables that change together, such as a row and a column."
            )
        mdp, option_set = self._mdp, OptionSet(self._mdp.actions, self.options)
        arrives = np.isin(abstract.mdp.next_states, abstract.labels[at]) & ~abstract.mdp.terminated
        route = np.array([*abstract.choices, NONE])[reach(abstract.mdp, arrives, arrives)]
        policy = self._where_it_works(np.where(at, last, route[abstract.labels]), at & ~mdp.terminal)
        (then,) = option_set.named(np.array([last]))
        then = f"action {then}" if last < mdp.n_actions else f"({then})"
        option = tabular_option(f"at {context}: {then}", mdp.observations, option_set, policy, exits=at)
        self.options.append(option)
        rules = np.rec.fromarrays([policy, policy != NONE, policy == NONE, at], dtype=RULE)
        self.models.append(option_model(self.models, rules))
        self.tried.append(self.models[-1].starts)
        return len(self.models) - 1

    def _where_it_works(self, policy: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Drop the states from which a policy never gets there: the ignored variables may hide a wall."""
        states = np.arange(len(policy))
        runs = (policy != NONE) & np.array([model.starts for model in self.models])[policy, states]
        moves = chosen_steps(self.models, np.where(runs, policy, 0), states)[1] * runs[:, None]
        distances = csgraph.dijkstra((moves > 0).T, indices=np.flatnonzero(at & runs), min_only=True)
        return np.where(np.isfinite(distances), policy, NONE)


def hexq_options(env: Source, *, factors: Factors | None = None) -> list[Option]:
    """Return an option for each exit: a choice that can change a slower variable or end the episode.

    The first level moves the fastest variable with the env's actions. Each later level moves the next variable, and
    the region of the level below, by calling that level's options.

    It follows Hengst (2002), and takes at most 32 variables and 200 exits. A variable that changes by itself makes
    everything an exit.

    Args:
        env: The env, its experience, or an `MDP`.
        factors: Returns an observation's variables. By default each of its numbers is one.
    """
    mdp = explore(env)
    variables = Variables.of(mdp, factors).checked("HEXQ")
    order = np.argsort([-mdp.probabilities @ changed for changed in variables.changes(mdp)], kind="stable").tolist()
    hierarchy, regions = Hierarchy(mdp), np.zeros(mdp.n_states, dtype=int)
    can_end = dict(enumerate(mdp.expectation(mdp.terminated).T > 0))  # for this level's choices, by state
    for level, variable in enumerate(order[:-1]):
        labels, slower = joint_labels(regions, variables.codes[:, variable]), variables.labels(order[level + 1 :])
        exits = {choice: _exits(hierarchy, choice, can_end[choice], labels, slower) for choice in can_end}
        abstract = hierarchy.abstract(labels, {choice: ~at for choice, at in exits.items()})
        next_can_end = {}
        for choice, at in exits.items():
            for label in np.unique(labels[at]):
                here = labels == label
                state = int(here.argmax())
                context = variables.describe(state, [variable]) + (f" in region {regions[state]}" if level else "")
                added = hierarchy.add_exit(context, abstract, here, choice)
                next_can_end[added] = np.isin(slower, slower[here & can_end[choice]]) & (regions == regions[state])
        regions, can_end = _regions(abstract.mdp)[labels], next_can_end
        if not can_end:
            break
    return hierarchy.options


def _exits(
    hierarchy: Hierarchy, choice: int, can_end: np.ndarray, labels: np.ndarray, slower: np.ndarray
) -> np.ndarray:
    """Return the states with a label at which a choice has ever ended the episode or changed a slower variable."""
    left, reached = hierarchy.models[choice].arrivals.nonzero()
    leaves = can_end | (np.bincount(left, slower[left] != slower[reached], len(slower)) > 0)
    return np.isin(labels, labels[leaves & hierarchy.tried[choice]])


def _regions(mdp: MDP) -> np.ndarray:
    """Return each state's strongly connected component."""
    return csgraph.connected_components(Experience.of_model(mdp).roaming_graph, connection="strong")[1]


def visa_options(env: Source, *, factors: Factors | None = None) -> list[Option]:
    """Return an option for each exit: values of upstream variables, and an action that then changes those downstream.

    The dynamic Bayesian network is learned from experience. Variables that influence each other count as one, so an
    env in which all do has no options. Each option reads only the variables that its context depends on.

    It follows Jonsson and Barto (2005), and takes at most 32 variables and 200 exits.

    Args:
        env: The env, its experience, or an `MDP`.
        factors: Returns an observation's variables. By default each of its numbers is one.
    """
    mdp = explore(env)
    variables = Variables.of(mdp, factors).checked("VISA")
    parents = np.array([_parents(mdp, variables, child) for child in range(len(variables.names))])
    depends_on = np.isfinite(csgraph.shortest_path(parents.any(axis=1)))
    hierarchy = Hierarchy(mdp)
    changes: dict[int, list[int]] = {}  # the variables that each option changes
    for component in _upstream_first(depends_on):
        can_change = _can_change(mdp, variables.labels(component))
        for action in range(mdp.n_actions):
            context = sorted({*np.flatnonzero(parents[component, action].any(axis=0)).tolist()} - {*component})
            contexts = variables.labels(context)
            exits = np.unique(contexts[can_change[:, action]])
            if not 0 < len(exits) < len(np.unique(contexts[hierarchy.tried[action]])):
                continue  # the action does nothing here, or needs no preparation
            relevant = np.flatnonzero(depends_on[context].any(axis=0)).tolist()
            choices = [*range(mdp.n_actions), *(option for option in changes if changes[option][0] in relevant)]
            abstract = hierarchy.abstract(variables.labels(relevant), dict.fromkeys(choices, ~mdp.terminal))
            for label in exits:
                at = contexts == label
                added = hierarchy.add_exit(variables.describe(int(at.argmax()), context), abstract, at, action)
                changes[added] = component
    return hierarchy.options


def _upstream_first(depends_on: np.ndarray) -> list[list[int]]:
    """Return the groups of variables that depend on each other. A group has more ancestors than any above it."""
    groups = np.unique(depends_on & depends_on.T, axis=0)
    return sorted((np.flatnonzero(group).tolist() for group in groups), key=lambda group: depends_on[group[0]].sum())


def _can_change(mdp: Experience, labels: np.ndarray) -> np.ndarray:
    """Return the states and actions that change a label clearly more often than it changes anyway."""
    rates, tried = mdp.expectation(labels[mdp.origins] != labels[mdp.next_states]), mdp.tries > 0
    usual = np.bincount(labels, rates.sum(axis=1)) / np.maximum(np.bincount(labels, tried.sum(axis=1)), 1)
    usual = usual[labels, None]
    noise = 0 if mdp.deterministic else 2 * _NOISE * np.sqrt(usual / np.maximum(mdp.tries, 1))
    return rates > 2 * usual + noise


def _parents(mdp: Experience, variables: Variables, child: int) -> np.ndarray:
    """Return, for each action, the variables without which a child's next value cannot be predicted as well."""
    needed = np.ones((mdp.n_actions, len(variables.names)), dtype=bool)
    next_values = variables.codes[mdp.next_states, child]
    outlook = csr_array((mdp.probabilities, (mdp.pairs, next_values)))
    for action, kept in enumerate(needed):
        tried = np.flatnonzero(mdp.tries[:, action])
        chances, tries = outlook[tried * mdp.n_actions + action], mdp.tries[tried, action]
        tolerance = 1e-9 + (_NOISE / np.sqrt(tries) if chances.nnz > len(tried) else 0)
        for variable in range(len(kept)):
            kept[variable] = variable == child
            groups = variables.labels(np.flatnonzero(kept).tolist())[tried]
            kept[variable] |= bool((_spread(chances, groups) > tolerance).any())
    return needed


def _spread(chances: csr_array, groups: np.ndarray) -> np.ndarray:
    """Return how far each row lies from the mean of its group, in its furthest entry."""
    if not len(groups):
        return np.zeros(0)
    means = csr_array((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups))))) @ chances
    return abs(chances - means[groups]).max(axis=1).toarray()
