"""Small envs for the curiosity tests, and ways to drive a term through them."""

import gymnasium as gym
import numpy as np

import rewardsmith as rs

LEARNED = ["RND", "ICM", "RIDE", "E3B", "RE3", "NovelD", "NGU", "PseudoCounts", "Disagreement"]
METHODS = ["Counts", "Recency", *LEARNED]
PLANE = gym.spaces.Box(-10, 10, (2,), np.float32)
TWO = gym.spaces.Discrete(2)


def make(method, **settings):
    """Return a term that trains often, so that short runs reach its training step."""
    quick = {"batch_size": 8} if method in LEARNED else {}
    return getattr(rs, method)(**quick | settings)


class Sampler(gym.Env):
    """Shows seeded samples of any space, in episodes that end either way."""

    def __init__(self, observation_space=PLANE, action_space=TWO):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        draw = self.np_random.random()
        return self.observe(), 1.0, draw < 0.1, draw > 0.9, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(50)))
        return self.observation_space.sample()


class Jump(gym.Env):
    """Starts in state 0, and goes to the state that the action names. The last state ends the episode."""

    def __init__(self, observations):
        self.observations = observations
        self.action_space = gym.spaces.Discrete(len(observations))
        self.observation_space = (
            gym.spaces.Discrete(len(observations))
            if isinstance(observations, range)
            else gym.spaces.Box(-np.inf, np.inf, observations.shape[1:], observations.dtype)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observations[0], {}

    def step(self, action):
        return self.observations[action], 0.0, bool(action == len(self.observations) - 1), False, {}


def jumps(term, observations, actions):
    """Return the term's bonus for each of the actions."""
    env = rs.shape(Jump(observations), term)
    env.reset()
    bonuses = []
    for action in actions:
        _, bonus, ended, _, _ = env.step(action)
        bonuses.append(bonus)
        if ended:
            env.reset()
    return np.array(bonuses)


def wander(term, env=None, steps=20, seed=0):
    """Return the term's bonuses along a seeded random walk."""
    env = rs.shape(env or Sampler(), term)
    env.reset(seed=seed)
    env.action_space.seed(seed)
    bonuses = []
    for _ in range(steps):
        *_, terminated, truncated, info = env.step(env.action_space.sample())
        bonuses.append(sum(info["reward_terms"].values()))
        if terminated or truncated:
            env.reset()
    return np.array(bonuses)


def identity(obs):
    return obs


def saved_tensors(term):
    """Return each network's weights and biases in the order that they were built, and then Adam's state."""
    return term.state()["pieces"]["networks"]["tensors"]
