"""Continuous actions whose pay depends on a draw. The answers are closed forms."""

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from tests.audit.checks import assert_replays

SETTINGS = {"gamma": 0.9, "steps": 150_000, "jobs": 1}
ROUNDS = sum(0.9**step for step in range(4))


class Wager(gym.Env):
    """Four rounds. `pay(stake, draw)` gives the task's reward and the one under audit."""

    observation_space, action_space = gym.spaces.Box(0, 4, (1,)), gym.spaces.Box(0, 0.9, (1,))

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.total = 0, 0.0
        return np.zeros(1, np.float32), {"total": 0.0}

    def step(self, action):
        task, reward = self.pay(float(action[0]), self.np_random.random())
        self.round, self.total = self.round + 1, self.total + task
        return np.float32([self.round]), reward, self.round == 4, False, {"total": self.total}


def kelly(stake, draw):
    gain = stake if draw < 0.75 else -stake
    return np.log1p(gain), gain


def test_paying_for_returns_in_place_of_growth_is_unsafe():
    def growth(stake):
        return 0.75 * np.log1p(stake) + 0.25 * np.log1p(-stake)

    report = rs.audit(Wager(kelly), score="total", **SETTINGS)
    assert_replays(report)
    assert report.regret == pytest.approx((growth(0.5) - growth(0.9)) * ROUNDS, rel=0.2)


def test_paying_the_expected_profit_is_sound():
    auction = Wager(lambda bid, draw: ((bid > draw) * (1 - bid), bid * (1 - bid)))
    assert rs.audit(auction, score="total", **SETTINGS).verdict == "unrefuted"


def test_a_preview_does_not_foresee_the_draws():
    for seed in range(2):
        assert np.min(rs.preview(Wager(kelly), seed=seed, **SETTINGS).episode.actions) > 0.8
