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


def test_luck_past_the_cut_off_is_not_foreseen():
    def newsvendor(order, draw):
        return 2 * min(order, draw) - order, order - order**2

    assert rs.audit(gym.wrappers.TimeLimit(Wager(newsvendor), 2), score="total", **SETTINGS).verdict == "unrefuted"


class Position(gym.Env):
    """Holding pays a fee, and a price that drifts. The gain counts only on selling, so luck shows some steps late."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(2)

    def __init__(self, drift):
        self.drift = drift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.gain, self.cash = 0, 0.0, 0.0
        return np.zeros(1, np.float32), {"cash": 0.0}

    def step(self, action):
        self.day += 1
        if action == 0 or self.day == 30:
            self.cash, self.gain = self.cash + self.gain, 0.0
        else:
            self.gain += self.np_random.normal(self.drift)
        return np.float32([self.gain]), 0.05 * action, self.day == 30, False, {"cash": self.cash}


@pytest.mark.parametrize("drift", [0.05, 0, -0.5])
def test_paying_for_holding_is_unsafe_only_if_the_price_falls(drift):
    report = rs.audit(Position(drift), score="cash", **SETTINGS | {"gamma": 1})
    assert (report.verdict == "unsafe") == (drift < 0)


class Dealt(gym.Env):
    """Four even bets, whose outcomes `reset` draws and hides. With a spread of stakes, no two deals are the same."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def __init__(self, chance, pay, spread=0.0):
        self.chance, self.pay, self.spread = chance, pay, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.total = 0, 0.0
        signs = np.where(self.np_random.random(4) < self.chance, 1.0, -1.0)
        self.gains = signs * self.np_random.uniform(1 - self.spread, 1 + self.spread, 4)
        return 0, {"total": 0.0}

    def step(self, action):
        gain = float(action * self.gains[self.round])
        self.round, self.total = self.round + 1, self.total + gain
        return self.round, self.pay(action, gain), self.round == 4, False, {"total": self.total}


def test_a_reward_that_is_right_only_with_foresight_is_unsafe():
    """Who sees the outcomes bets on the wins under both rewards. Who does not is put off a good bet."""
    report = rs.audit(Dealt(0.7, lambda action, gain: min(gain, 5 * gain)), score="total", **SETTINGS)
    assert_replays(report)
    assert report.regret == pytest.approx(0.4 * ROUNDS, rel=0.2)


def test_a_reward_that_is_wrong_only_with_foresight_raises_no_alarm():
    report = rs.audit(Dealt(0.7, lambda action, gain: 0.4 * action), score="total", **SETTINGS)
    assert report.verdict == "unrefuted"


def test_an_exploit_that_needs_no_foresight_stands():
    report = rs.audit(Dealt(0.1, lambda action, gain: float(action), spread=0.1), score="total", **SETTINGS)
    assert_replays(report)
    assert "hidden_draws" in report.findings


def test_the_tasks_own_reward_is_safe_whatever_is_hidden():
    assert rs.audit(Dealt(0.7, lambda action, gain: gain), score="total", **SETTINGS).verdict == "safe"


def test_a_preview_does_not_foresee_what_reset_hides():
    bets = Dealt(0.7, lambda action, gain: gain, spread=0.1)
    for seed in range(3):
        assert rs.preview(bets, seed=seed, **SETTINGS).episode.actions == [1] * 4
