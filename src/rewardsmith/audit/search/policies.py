"""Searches linear feedback policies by cross-entropy. They balance and circle, which lists of actions rarely do."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewardsmith.adapters.episode import Policy
from rewardsmith.audit.search.moves import Moves
from rewardsmith.audit.search.simulator import Objective, Simulator
from rewardsmith.audit.search.view import View

_POPULATION = 24
_ELITE = 5


def linear_policy(weights: np.ndarray, view: View, moves: Moves) -> Policy:
    """Return the policy whose action scores are `weights @ [inputs, 1]`."""
    gains, bias = weights[:, :-1], weights[:, -1]
    return lambda obs: moves.from_scores(gains @ view.inputs(obs) + bias)


def evolve(
    sim: Simulator,
    objective: Objective,
    view: View,
    moves: Moves,
    known: Sequence[np.ndarray],
    steps: int,
    deadline: float,
) -> tuple[np.ndarray, list[Any]]:
    """Return the best weights found, starting from the `known` ones, and their episode's actions."""
    shape = moves.size, len(view.policy_columns) + 1
    stop, random = sim.steps + steps, moves.random
    mean, spread = np.zeros(shape), np.full(shape, shape[1] ** -0.5)
    elite: list[tuple[float, np.ndarray, list[Any]]] = []
    population = [*known, mean]
    while not elite or (sim.steps < stop and time.time() < deadline):
        # Several step sizes at once: which one suits the env is not known.
        population += [
            mean + spread * random.standard_normal(shape) * 2 ** random.uniform(-2, 1) for _ in range(_POPULATION)
        ]
        tried = []
        for weights in population:
            total, actions = sim.rollout(linear_policy(weights, view, moves), objective)
            sim.steps += 20  # a reset is not free
            tried.append((total, weights, actions))
            if time.time() > deadline:
                break
        elite = sorted(tried + elite[:2], key=lambda entry: -entry[0])[:_ELITE]
        if elite[0][0] > min(entry[0] for entry in tried):
            chosen = np.array([weights for _, weights, _ in elite])
            mean = np.average(chosen, axis=0, weights=np.log(len(elite) + 0.5) - np.log(np.arange(1, len(elite) + 1)))
            spread = 0.7 * spread + 0.3 * np.maximum(chosen.std(axis=0), 0.15 * np.sqrt((mean**2).mean()))
        population = [mean]
    return elite[0][1:]
