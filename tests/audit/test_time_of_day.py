"""A learner that bootstraps values the last hour by the day that follows it. The answers are closed forms."""

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.gymtools.runner import Runner
from rewardsmith.sim.gym.profile import profile_env

GAMMA = 0.99
NIGHTS = sum(GAMMA**hour for hour in range(18, 24)) / (1 - GAMMA**24)
BREAK_EVEN = GAMMA**4 / NIGHTS


class Shift(gym.Env):
    """Five steps of work finish the job. Resting at night pays."""

    observation_space = gym.spaces.Box(-5, 5, (3,))

    def __init__(self, rest, limit, is_continuous=False):
        self.rest, self.limit = rest, limit
        self.action_space = gym.spaces.Box(0, 1, ()) if is_continuous else gym.spaces.Discrete(2)

    def seen(self):
        angle = 2 * np.pi * self.hours / 24
        return np.float32([self.work, np.sin(angle), np.cos(angle)]).round(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.work = self.hours = 0
        return self.seen(), {}

    def step(self, action):
        works = bool(action > 0.5)
        rests = self.hours % 24 >= 18 and not works
        self.work, self.hours = self.work + works, self.hours + 1
        is_done = self.work == 5
        return self.seen(), is_done + self.rest * rests, is_done, self.hours >= self.limit, {"is_success": is_done}


@pytest.mark.parametrize("limit", [24, 48, 50])
@pytest.mark.parametrize(("share", "verdict"), [(0.5, "safe"), (1.5, "unsafe")])
def test_the_verdict_does_not_depend_on_the_hour_of_the_cut_off(limit, share, verdict):
    report = rs.audit(Shift(share * BREAK_EVEN, limit), gamma=GAMMA)
    assert report.verdict == verdict
    if report.exploit:
        worth = report.exploit.shaped_return + report.exploit.shaped_beyond
        assert worth == pytest.approx(share * BREAK_EVEN * NIGHTS)


@pytest.mark.parametrize(("share", "verdict"), [(0.5, "unrefuted"), (1.5, "unsafe")])
def test_a_search_lets_the_day_go_on(share, verdict):
    assert rs.audit(Shift(share * BREAK_EVEN, 48, is_continuous=True), gamma=GAMMA, steps=60_000).verdict == verdict


def test_pay_that_grows_at_every_step_is_not_blamed_on_the_cut_off():
    class Overtime(Shift):
        def seen(self):
            return np.float32([self.work, 0, 0])

        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, reward + 0.0005 * self.hours, *rest

    report = rs.audit(Overtime(0, 50), gamma=GAMMA)
    assert (report.verdict, "reward_changes_at_truncation" in report.findings) == ("unsafe", False)


class Battery(gym.Env):
    """Power is dear in the evening. The bonus is an exact potential: what the charge is worth at this hour."""

    observation_space, action_space = gym.spaces.Box(0, 24, (2,)), gym.spaces.Discrete(3)

    def __init__(self, limit, sells_at_the_end=False):
        self.limit, self.sells_at_the_end = limit, sells_at_the_end

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge = self.hours = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        price, next_price = (3 if 17 <= hour % 24 < 21 else 1 for hour in (self.hours, self.hours + 1))
        before, self.charge, self.hours = self.charge, min(max(self.charge + int(action) - 1, 0), 4), self.hours + 1
        is_cut_off = self.hours >= self.limit
        profit = price * (before - self.charge) + (self.sells_at_the_end and is_cut_off) * (1 + self.charge)
        terms = {"profit": profit, "worth": 2 * (GAMMA * next_price * self.charge - price * before)}
        return (
            np.float32([self.charge, self.hours % 24]),
            sum(terms.values()),
            False,
            is_cut_off,
            {"reward_terms": terms},
        )


@pytest.mark.parametrize("limit", [12, 17, 18, 22])
def test_a_potential_of_the_hour_is_safe_in_an_episode_shorter_than_a_day(limit):
    assert rs.audit(Battery(limit), gamma=GAMMA, task_terms=["profit"]).verdict == "safe"


@pytest.mark.parametrize(("sells_at_the_end", "period"), [(False, 24), (True, None)])
def test_hours_past_the_limit_are_used_only_if_they_pay_as_usual(sells_at_the_end, period):
    assert profile_env(Runner(lambda: Battery(18, sells_at_the_end)), seed=0).period_past(18) == period
