"""How a learner draws random numbers and chooses actions."""

import math

import numpy as np

from rewardsmith.tabular.compiling import compiler
from rewardsmith.tabular.learners.tables import SOFT_Q, Tables

# These kernels allocate nothing. Without reference counts, handing `Tables` from one to the next is free.
kernel = compiler(forceinline=True, error_model="numpy", _nrt=False)


@kernel
def uniform(random: np.ndarray) -> float:
    """Draw from [0, 1) with SplitMix64. A NumPy generator would cost more to pass in than a whole live step."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def draw(chances: np.ndarray, random: np.ndarray) -> int:
    """Draw an index with the given chances, which sum to 1."""
    left, last_possible = uniform(random), 0
    for index in range(len(chances)):
        if chances[index] > 0:
            left, last_possible = left - chances[index], index
            if left < 0:
                break
    return last_possible


@kernel
def largest(values: np.ndarray) -> float:
    best = values[0]
    for index in range(1, len(values)):
        best = max(best, values[index])
    return best


@kernel
def best_action(values: np.ndarray, random: np.ndarray) -> int:
    """Return the index of the largest value, drawn uniformly among equals."""
    best, ties, action = largest(values), 0, 0
    for index in range(len(values)):
        ties += values[index] == best
        action = index if values[index] == best else action
    if ties > 1:
        skip = int(uniform(random) * ties)
        for action in range(len(values)):
            skip -= values[action] == best
            if skip < 0:
                break
    return action


@kernel
def fill_greedy(actions: np.ndarray, values: np.ndarray, random: np.ndarray) -> None:
    """Write each row's best action. Row i breaks its ties with the generator `random[i]`."""
    for row in range(len(values)):
        actions[row] = best_action(values[row], random[row : row + 1])


@kernel
def soft_value(tables: Tables, state: int) -> float:
    """Return log(Σ prior · exp(β Q)) / β."""
    beta, q, pairs = tables.settings[0].beta, tables.q[state], tables.pairs[state]
    top, total = -np.inf, 0.0
    for action in range(len(q)):
        top = max(top, beta * q[action] + pairs[action].log_prior)
    for action in range(len(q)):
        total += math.exp(beta * q[action] + pairs[action].log_prior - top)
    return (top + math.log(total)) / beta


@kernel
def look_one_step(tables: Tables, first_state: int, end_state: int) -> None:
    """Value each tried action in these states by its reward and the value of the state that it led to."""
    for state in range(first_state, end_state):
        for action in range(tables.q.shape[1]):
            pair = tables.pairs[state, action]
            if pair.tried_at:
                later = 0.0 if pair.terminated else tables.states[pair.next_state].value
                tables.q[state, action] = pair.reward + tables.settings[0].gamma * later


@kernel
def choose_action(tables: Tables, state: int) -> int:
    """Draw the action to take while learning."""
    settings, q, pairs = tables.settings[0], tables.q[state], tables.pairs[state]
    if not settings.follows_policy:
        if uniform(tables.random) < settings.epsilon:
            return int(uniform(tables.random) * len(q))
        if settings.rule != SOFT_Q:
            if settings.acts_on_states:
                look_one_step(tables, state, state + 1)
            return best_action(q, tables.random)
        value = soft_value(tables, state)
        for action in range(len(q)):
            pairs[action].policy = math.exp(pairs[action].log_prior + settings.beta * (q[action] - value))
    return draw(pairs["policy"], tables.random)
