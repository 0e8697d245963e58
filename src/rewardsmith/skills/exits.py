"""Options that reach a context and then make one choice there, as HEXQ and VISA build them."""

import numpy as np
from scipy.sparse import csr_array

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.skills.experience import Experience
from rewardsmith.skills.options import Option, Repertoire, tabular_option
from rewardsmith.skills.planning import SKILL_GAMMA, OptionModel, choice_models, option_model, reach, semi_mdp
from rewardsmith.tabular.learners.tables import NONE
from rewardsmith.tabular.mdp import MDP

MAX_EXITS = 200


class Hierarchy:
    """Options so far, each able to call those before it.

    Attributes:
        options: The options.
        models: The model of each action, and then of each option.
        tried: For each of those, the states in which it can start and what it does is known.
    """

    def __init__(self, world: Experience) -> None:
        self._world = world
        self.options: list[Option] = []
        self.models = choice_models(world, Repertoire(world.actions, ()), SKILL_GAMMA)
        self.tried = list(world.tries.T > 0)

    def abstract(self, labels: np.ndarray, usable: dict[int, np.ndarray]) -> MDP:
        """Return the MDP over labels. Its actions are the choices in `usable`, each averaged over the given states."""
        states = np.arange(len(labels))
        members = csr_array((np.ones(len(labels)), (states, labels)))
        models = []
        for choice, where in usable.items():
            weights = where & self.tried[choice]
            counts = np.bincount(labels, weights)
            mean = csr_array((weights / np.maximum(counts, 1)[labels], (labels, states)))
            models.append(OptionModel(counts > 0, np.zeros(len(counts)), mean @ self.models[choice].arrivals @ members))
        return semi_mdp(models, SKILL_GAMMA)

    def add_exit(
        self, context: str, abstract: MDP, choices: list[int], labels: np.ndarray, at: np.ndarray, last: int
    ) -> None:
        """Add the option that moves in an abstract MDP until it is `at` the context, and then makes its last choice.

        Args:
            context: The context, as text.
            abstract: The MDP over labels.
            choices: The choice that each of its actions stands for.
            labels: Each state's label.
            at: Which states are in the context.
            last: The choice to make there.
        """
        if len(self.options) == MAX_EXITS:
            raise RewardsmithError(
                f"The variables have over {MAX_EXITS} exits, so they do not form a hierarchy. "
                "Pass factors=, to merge the variables that change together, such as a row and a column."
            )
        world, repertoire = self._world, Repertoire(self._world.actions, self.options)
        arrives = np.isin(abstract.next_states, labels[at]) & ~abstract.terminated
        route = np.array([*choices, NONE])[reach(abstract, arrives, arrives)]
        policy = np.where(world.terminal, NONE, np.where(at, last, route[labels]))
        (then,) = repertoire.named(np.array([last]))
        then = f"action {then}" if last < world.n_actions else f"({then})"
        option = tabular_option(f"at {context}: {then}", world.observations, repertoire, policy, exits=at)
        self.options.append(option)
        rules = Repertoire(world.actions, self.options).table(world.observations)[:, -1]
        self.models.append(option_model(self.models, rules))
        self.tried.append(rules["starts"])
