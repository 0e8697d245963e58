"""The one way in which discovery methods gather experience."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.actions import count_values
from rewardsmith.adapters.sources import EnvSource, env_factory
from rewardsmith.core.errors import check_count
from rewardsmith.skills.experience import Experience
from rewardsmith.skills.stepper import Stepper
from rewardsmith.tabular.mdp import MDP

_LEAST_BUDGET, _MOST_BUDGET = 100_000, 5_000_000
_STEPS_PER_PAIR = 8  # for each state and action: a few tries, and the walks between them
_QUOTAS = (1, 2, 8, 32)  # tries of each action in each state, round by round
_SURE_AFTER = 2  # with no sign of chance by this quota, the env is taken to be deterministic
_PATIENCE = 2000  # steps that may pass without a wanted try, on top of one for each known state
_RESET_COST = 20  # in such steps, for a reset made because nothing wanted was in reach

Source = EnvSource | MDP
Move = tuple[int, int, int]  # state, action, next state


def explore(env: Source, steps: int | None = None, seed: int = 0) -> Experience:
    """Try every action in every state that can be reached, and return what happened as a model.

    The explorer heads for the nearest action that it has tried too seldom. It stops early once it has tried each one
    twice, or 32 times if the env shows chance. Every function here that takes an env also takes the result.

    Args:
        env: An env with finitely many observations and actions, in any form that `rs.audit` takes. An instance is
            copied. An `MDP` is taken as it is.
        steps: The most steps to take. By default it is 100,000, or enough to cover a larger finite space.
        seed: Fixes the explorer's choices and the env's.
    """
    if isinstance(env, MDP):
        return env if isinstance(env, Experience) else Experience.of_model(env)
    with env_factory(env)() as copy:
        stepper = Stepper(copy, seed)
        steps = _budget(copy.observation_space, len(stepper.actions)) if steps is None else check_count(steps, "steps")
        explorer = _Explorer(stepper, steps, seed)
        for quota in _QUOTAS:
            if quota <= _SURE_AFTER or explorer.met_chance:
                explorer.try_each(quota)
    return explorer.experience()


def _budget(space: gym.Space, n_actions: int) -> int:
    states = int(count) if (count := count_values(space)) <= _MOST_BUDGET else 0  # an image's count says nothing
    return min(max(_LEAST_BUDGET, _STEPS_PER_PAIR * states * n_actions), _MOST_BUDGET)


class _Explorer:
    def __init__(self, stepper: Stepper, steps: int, seed: int) -> None:
        self._stepper, self._steps_left = stepper, steps
        self._random = np.random.default_rng(seed).random
        self._tries: dict[int, list[int]] = {}  # of each action, in the states where an episode went on
        self._starts: Counter[int] = Counter()
        self._outcomes: defaultdict[tuple[int, int, int, bool], list[float]] = defaultdict(lambda: [0, 0.0])
        self._moves_from: defaultdict[int, list[Move]] = defaultdict(list)
        self._moves_to: defaultdict[int, list[Move]] = defaultdict(list)
        self._reset()

    @property
    def met_chance(self) -> bool:
        return len(self._outcomes) > len({outcome[:2] for outcome in self._outcomes})

    def try_each(self, quota: int) -> None:
        """Step until each action within reach has had its quota of tries."""
        route: dict[int, int] = {}
        spent: set[int] = set()  # the states from which nothing wanted is in reach
        idle = expiry = 0
        while self._steps_left and idle < _PATIENCE + len(self._tries):
            tries = self._tries[self._state]
            if (fewest := min(tries)) < quota:
                wanted = [action for action, count in enumerate(tries) if count == fewest]
                self._step(wanted[int(self._random() * len(wanted))])
                idle = expiry = 0
                spent.clear()
                continue
            if self._state not in route or idle >= expiry:  # observations that hide state can mislead a route
                route, cost = self._route(quota, spent)
                expiry = idle + int(2 * cost)
            if route:
                self._step(route[self._state])
            else:
                self._reset()
            idle += 1 if route else _RESET_COST

    def experience(self) -> Experience:
        stepper = self._stepper
        tries = np.zeros((len(stepper.observations), len(stepper.actions)))
        tries[list(self._tries)] = list(self._tries.values())
        terminal = ~np.isin(np.arange(len(tries)), list(self._tries))
        rows = [(*outcome, count, total / count) for outcome, (count, total) in self._outcomes.items()]
        worst = min(row[-1] for row in rows)
        rows += [(s, a, s, terminal[s], 1, 0.0 if terminal[s] else worst) for s, a in np.argwhere(tries == 0).tolist()]
        states, actions, next_states, terminated, counts, rewards = map(np.array, zip(*sorted(rows), strict=True))
        return Experience(
            n_actions=len(stepper.actions),
            offsets=np.searchsorted(states * len(stepper.actions) + actions, np.arange(tries.size + 1)),
            next_states=next_states,
            probabilities=counts / np.maximum(tries[states, actions], 1),
            rewards=rewards,
            terminated=terminated,
            start=np.bincount(list(self._starts), list(self._starts.values()), len(tries)) / self._starts.total(),
            observations=stepper.observations,
            actions=stepper.actions,
            terminal=terminal,
            tries=tries,
        )

    def _reset(self) -> None:
        self._arrive(self._stepper.reset())
        self._starts[self._state] += 1

    def _arrive(self, state: int) -> None:
        self._state = state
        if state not in self._tries:
            self._tries[state] = [0] * len(self._stepper.actions)

    def _step(self, action: int) -> None:
        state = self._state
        reached, reward, terminated, truncated = self._stepper.step(action)
        self._steps_left -= 1
        self._tries[state][action] += 1
        tally = self._outcomes[state, action, reached, terminated]
        if not (tally[0] or terminated or reached == state):
            self._moves_from[state].append((state, action, reached))
            self._moves_to[reached].append((state, action, reached))
        tally[0] += 1
        tally[1] += reward
        if not terminated:
            self._arrive(reached)
        if terminated or truncated:
            self._reset()

    def _route(self, quota: int, spent: set[int]) -> tuple[dict[int, int], float]:
        """Return actions that lead to the nearest state with a wanted try, and the expected steps from here."""
        if self._state in spent:
            return {}, 0.0
        passed = []
        for _, target, _ in self._nearest_first(self._state, self._moves_from, 2):
            if min(self._tries[target]) < quota:
                break
            passed.append(target)
        else:
            spent.update(passed)
            return {}, 0.0
        behind = self._nearest_first(target, self._moves_to, 0)  # this also covers the states that a slip leads to
        route, (cost, _, _) = {}, next(behind)
        while self._state not in route:
            cost, state, action = next(behind)
            route[state] = action
        return route, cost

    def _nearest_first(
        self, origin: int, moves: dict[int, list[Move]], far_end: int
    ) -> Iterator[tuple[float, int, int]]:
        """Yield each state's cost, the state and its linking action. A move costs the tries it takes on average.

        SciPy's search would need the whole graph rebuilt for each of these many short ones.
        """
        queue, done = [(0.0, origin, 0)], set()
        while queue:
            cost, state, _ = entry = heapq.heappop(queue)
            if state not in done:
                done.add(state)
                yield entry
                for move in moves[state]:
                    if move[far_end] not in done:
                        attempts = self._tries[move[0]][move[1]] / self._outcomes[*move, False][0]
                        heapq.heappush(queue, (cost + attempts, move[far_end], move[1]))
