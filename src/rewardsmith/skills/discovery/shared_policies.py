"""What the solutions of several tasks share, as options or as a first guess at values."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import replace
from itertools import combinations

import numpy as np

from rewardsmith.core.arrays import NONE
from rewardsmith.core.errors import RewardsmithError, check_count, check_range
from rewardsmith.core.types import Action, Obs
from rewardsmith.skills.exploration.experience import Experience
from rewardsmith.skills.exploration.explorer import Source, explore
from rewardsmith.skills.lookup import Lookup
from rewardsmith.skills.options.option import Chances, Option, OptionSet, checked_options, tabular_option
from rewardsmith.skills.options.planning import SKILL_GAMMA, plan, reach
from rewardsmith.tabular import solve

MAX_POLICIES = 40  # every pair and triple of them is merged
MAX_TASK_ENTRIES = 50_000_000  # goals × states × actions
_OWN_TASKS = 20
_LOST = 1e6  # the steps wasted by an action after which the goal is out of reach


def policy_blocks(
    env: Source, policies: Sequence[Callable[[Obs], Action]] | None = None, *, count: int = 4, seed: int = 0
) -> list[Option]:
    """Return partial policies that many solutions agree on, most useful first (Pickett and Barto, 2002).

    It merges pairs and triples of at most 40 policies.

    Args:
        env: The env, its experience, or an `MDP`.
        policies: Solved policies, each a function from an observation to an action, such as a learner's `act`.
            By default, the optimal ways to 20 random states.
        count: The most options to return.
        seed: Fixes the exploration and the random states.
    """
    mdp, count = explore(env, seed=seed), check_count(count, "count")
    solutions = _solve_random_goals(mdp, seed) if policies is None else _tabulate(mdp, policies)
    option_set, options = OptionSet(mdp.actions, ()), []
    for number in range(1, count + 1):
        subsets = (list(rows) for size in (2, 3) for rows in combinations(range(len(solutions)), size))
        block = max((_merge(solutions[rows]) for rows in subsets), key=lambda block: _score(block, solutions))
        if (block == NONE).all():
            break
        options.append(tabular_option(f"block {number}", mdp.observations, option_set, block))
        solutions[np.ix_(_contain(solutions, block), block != NONE)] = NONE
    return options


def reuse_option(
    env: Source, policies: Sequence[Callable[[Obs], Action]] | None = None, *, duration: float = 10, seed: int = 0
) -> Option:
    """Return an option that takes each action as often as the solved policies do (Bernstein, 1999).

    Args:
        env: The env, its experience, or an `MDP`.
        policies: As for `policy_blocks`, and at most as many.
        duration: The mean number of steps that it runs for.
        seed: Fixes the exploration and the random states.
    """
    mdp, duration = explore(env, seed=seed), check_range(duration, "duration", 1)
    solutions = _solve_random_goals(mdp, seed) if policies is None else _tabulate(mdp, policies)
    votes = (solutions[:, :, None] == np.arange(mdp.n_actions)).sum(axis=0)
    states = np.flatnonzero(votes.any(axis=1)).tolist()
    chances = (Chances((votes[state] / votes[state].sum()).tolist()) for state in states)
    policy = Lookup([mdp.observations[state] for state in states], chances)
    return Option("reuse", policy, termination=Lookup([], [], default=1 / duration))


def mdl_options(
    env: Source, goals: Sequence[Obs] | None = None, *, count: int = 4, eta: float = 0.5, seed: int = 0
) -> list[Option]:
    """Return the partial policies that most shorten a description of several tasks' solutions, most useful first.

    This is SKILLS (Thrun and Schwartz, 1995). It minimises the steps that the tasks waste by following skills, plus
    `eta` times the number of actions that must be written down. A skill's actions count once, whoever uses it.

    Each skill's users and actions are improved in turn, where the paper follows a gradient. Like `shared_values`, it
    takes at most 50 million goals × states × actions.

    Args:
        env: The env, its experience, or an `MDP`.
        goals: An observation to reach for each task. By default, 20 random ones.
        count: The most options to return.
        eta: The wasted steps that are worth one action less. Above 1, going round in circles can be worth it.
        seed: Fixes the exploration and the random goals.
    """
    mdp, count, eta = explore(env, seed=seed), check_count(count, "count"), check_range(eta, "eta", 0, 1, above=True)
    savings = np.array([_savings(task, eta) for task in _goal_tasks(mdp, goals, seed)])
    option_set, options = OptionSet(mdp.actions, ()), []
    for number in range(1, count + 1):
        saved, choices, users = max((_grow_skill(savings, first, eta) for first in savings), key=lambda found: found[0])
        if saved <= 0:
            break
        options.append(tabular_option(f"skill {number}", mdp.observations, option_set, choices))
        savings[np.ix_(users, choices != NONE)] = 0
    return options


def shared_values(
    env: Source, options: Iterable[Option], goals: Sequence[Obs] | None = None, *, gamma: float = 0.99, seed: int = 0
) -> Lookup:
    """Return one value function for a class of tasks (Perkins and Precup, 1999), as `OptionLearner`'s `initial_values`.

    It gives the mean, over the tasks, of each action's and option's optimal value. Each task pays 1 at its goal.

    Args:
        env: The env, its experience, or an `MDP`.
        options: The options.
        goals: An observation to reach for each task. By default, 20 random ones.
        gamma: The learner's discount, below 1.
        seed: Fixes the exploration and the random goals.
    """
    mdp, options = explore(env, seed=seed), checked_options(options)
    tasks = _goal_tasks(mdp, goals, seed)
    total = sum((np.maximum(plan(task, options, gamma=gamma).q, 0) for task in tasks), start=np.zeros(()))
    states = list(mdp.states_by_key.values())
    return Lookup([mdp.observations[state] for state in states], total[states] / len(tasks), default=0.0)


def _savings(task: Experience, eta: float) -> np.ndarray:
    """Return what a task gains if a skill prescribes each action: `eta`, less the steps that the action wastes."""
    solution = solve(task, SKILL_GAMMA)
    acts = (solution.values > 1e-9) & ~task.terminal
    acts[task.next_states[task.rewards > 0]] = False
    with np.errstate(divide="ignore", invalid="ignore"):
        wasted = np.log(np.maximum(solution.q, 0) / solution.values[:, None]) / np.log(SKILL_GAMMA)
    return np.where(acts[:, None], eta - np.minimum(wasted, _LOST), 0.0)


def _grow_skill(savings: np.ndarray, first: np.ndarray, eta: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Improve a skill's users and its policy in turn, from one task's solution and the task most like it.

    Returns the fall in the objective, the skill's choices, and which tasks use it.
    """
    states, best = np.arange(len(first)), (0.0, np.full(len(first), NONE), np.zeros(len(savings), bool))
    likeness = np.maximum(savings[:, states, first.argmax(axis=1)], 0) @ (first.max(axis=1) > 0)
    users = np.isin(np.arange(len(savings)), np.argsort(-likeness, kind="stable")[:2])
    while True:
        pooled = savings[users].sum(axis=0)
        domain = np.flatnonzero(pooled.max(axis=1) > eta * (1 + 1e-6))
        choices = np.full(len(first), NONE)
        choices[domain] = pooled[domain].argmax(axis=1)
        gains = savings[:, domain, choices[domain]].sum(axis=1)
        users = gains > 0
        if (saved := float(gains[users].sum() - eta * len(domain))) <= best[0]:
            return best
        best = saved, choices, users


def _merge(solutions: np.ndarray) -> np.ndarray:
    return np.where((solutions == solutions[0]).all(axis=0), solutions[0], NONE)


def _contain(solutions: np.ndarray, block: np.ndarray) -> np.ndarray:
    return ((solutions == block) | (block == NONE)).all(axis=1)


def _score(block: np.ndarray, solutions: np.ndarray) -> int:
    return int(np.count_nonzero(block != NONE) * np.count_nonzero(_contain(solutions, block)))


def _random_goals(mdp: Experience, seed: int) -> list[int]:
    return np.random.default_rng(seed).choice(np.flatnonzero(~mdp.terminal), _OWN_TASKS).tolist()


def _solve_random_goals(mdp: Experience, seed: int) -> np.ndarray:
    arrivals = ((mdp.next_states == goal) & ~mdp.terminated for goal in _random_goals(mdp, seed))
    return np.array([reach(mdp, arrives, arrives) for arrives in arrivals], dtype=np.int32)


def _goal_tasks(mdp: Experience, goals: Sequence[Obs] | None, seed: int) -> list[Experience]:
    """Return a model for each goal, which pays 1 and ends on arrival there."""
    states = _random_goals(mdp, seed) if goals is None else mdp.states_of(goals)
    if not 0 < len(states) * mdp.tries.size <= MAX_TASK_ENTRIES:
        raise RewardsmithError(f"Give from 1 to {MAX_TASK_ENTRIES // mdp.tries.size:,} goals, not {len(states):,}.")
    arrivals = ((mdp.next_states == goal) & mdp.observed for goal in states)
    return [replace(mdp, rewards=1.0 * arrives, terminated=mdp.terminated | arrives) for arrives in arrivals]


def _tabulate(mdp: Experience, policies: Sequence[Callable[[Obs], Action]]) -> np.ndarray:
    if not (isinstance(policies, Sized) and 2 <= len(policies) <= MAX_POLICIES and all(map(callable, policies))):
        raise RewardsmithError(
            f"policies must be 2 to {MAX_POLICIES} functions from an observation to an action. "
            "For a table, pass `lambda obs, table=table: table[obs]`."
        )
    acting = np.flatnonzero(~mdp.terminal).tolist()
    solutions = np.full((len(policies), mdp.n_states), NONE, dtype=np.int32)
    for number, policy in enumerate(policies):
        option_set = OptionSet(mdp.actions, [Option(f"policy {number}", policy)])
        solutions[number, acting] = [option_set.rule(0, mdp.observations[state]).choice for state in acting]
    return solutions
