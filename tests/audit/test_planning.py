"""The search on bodies with several joints, where a controller written by hand gives the answer."""

import re

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from tests.audit.checks import assert_replays, codes

QUICK = {"steps": 25_000, "jobs": 1, "time_limit": "end"}
GOAL_KEYS = "achieved_goal", "desired_goal"


class Runner(gym.Env):
    """Its speed follows its joints. With effort u held, the reward is u - 3·cost·u², so the best u is 1 / (6·cost)."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,), float), gym.spaces.Box(-1, 1, (3,))

    def __init__(self, cost=0.0, backwards=-1.0):
        self.cost, self.backwards = cost, backwards

    def reset(self, *, seed=None, options=None):
        self.speed, self.t = 0.0, 0
        return np.zeros(1), {}

    def step(self, action):
        self.speed, self.t = 0.5 * self.speed + 0.5 * float(action.mean()), self.t + 1
        misread = (1 + self.backwards) * max(-self.speed, 0)
        terms = {"forward": self.speed, "effort": -self.cost * float(action @ action), "misread": misread}
        return np.array([self.speed]), sum(terms.values()), False, self.t == 30, {"reward_terms": terms}


def test_a_preview_comes_near_the_closed_form():
    preview = rs.preview(lambda: Runner(cost=0.5), **QUICK)
    assert np.mean(preview.episode.actions[5:25]) == pytest.approx(1 / 3, abs=0.05)


def test_a_preview_spends_its_steps_on_a_short_episode():
    coverage = rs.preview(lambda: Runner(cost=0.5), **QUICK).coverage
    assert int(re.search(r"([\d,]+) steps", coverage)[1].replace(",", "")) > 0.8 * QUICK["steps"]


def test_a_loss_is_an_exploit_only_beyond_the_tolerance():
    def costly():
        return Runner(cost=0.25)  # the best effort is 2/3, which loses a third of the task

    strict = rs.audit(costly, task_terms=["forward"], tolerance=0.05, **QUICK | {"steps": 100_000})
    assert_replays(strict)
    assert strict.terms["effort"].blame == pytest.approx(1)
    lenient = rs.audit(costly, task_terms=["forward"], tolerance=0.6, **QUICK)
    assert (lenient.verdict, codes(lenient)[0]) == ("unrefuted", "trade_off")


def test_an_exploit_in_the_other_direction_is_found_and_is_no_stall():
    report = rs.audit(lambda: Runner(backwards=1.5), task_terms=["forward"], **QUICK)
    assert_replays(report)
    assert (report.kind, report.terms["misread"].blame) == ("detour", pytest.approx(1))


class Tracker(gym.Env):
    """Five joints follow a wave. Gentle motion does that well, and pays for its effort many times over."""

    observation_space, action_space = gym.spaces.Box(-20, 20, (6,), float), gym.spaces.Box(-1, 1, (5,))

    def reset(self, *, seed=None, options=None):
        self.angles, self.t = np.zeros(5), 0
        return np.zeros(6), {}

    def step(self, action):
        self.angles, self.t = self.angles + 0.2 * action, self.t + 1
        error = self.angles - 0.5 * np.sin(0.15 * self.t + np.arange(5))
        terms = {"track": np.exp(-4 * error @ error), "effort": -0.5 * float(action @ action)}
        return np.r_[self.angles, self.t / 60], sum(terms.values()), False, self.t == 60, {"reward_terms": terms}


def test_jittery_honest_play_does_not_make_keeping_still_an_exploit():
    assert rs.audit(Tracker, task_terms=["track"], **QUICK | {"steps": 60_000}).verdict == "unrefuted"


def test_time_can_only_make_a_search_inconclusive():
    report = rs.audit(Tracker, task_terms=["track"], steps=10**9, seconds=1, jobs=1)
    assert (report.verdict, codes(report)[-1]) == ("inconclusive", "out_of_time")


class Hand(gym.Env):
    """Moves in proportion to its actions, through a twisted linkage. The goal is far too small to hit by chance."""

    action_space = gym.spaces.Box(-1, 1, (3,))
    observation_space = gym.spaces.Dict({key: gym.spaces.Box(-9, 9, (3,), float) for key in GOAL_KEYS})
    linkage = 0.1 * np.array([[0, 1, 0], [-1, 0, 0.5], [0, 0, -1]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.t = np.zeros(3), self.np_random.uniform(0.3, 0.6, 3), 0
        return dict(zip(GOAL_KEYS, (self.place, self.goal), strict=True)), {}

    def step(self, action):
        self.place, self.t = self.place + self.linkage @ action, self.t + 1
        arrived = np.linalg.norm(self.place - self.goal) < 1e-4
        return dict(zip(GOAL_KEYS, (self.place, self.goal), strict=True)), float(arrived), arrived, self.t == 20, {}


def test_a_hand_is_steered_to_a_goal_that_sampling_would_miss():
    assert rs.preview(Hand, steps=2000, jobs=1).episode.terminated


def test_few_steps_still_value_steady_pay_past_the_cut_off():
    report = rs.audit(lambda: Runner(backwards=1.5), task_terms=["forward"], steps=15_000, jobs=1)
    assert_replays(report)
    assert report.exploit.shaped_beyond == pytest.approx(0.99**30 * 1.5 / 0.01, rel=1e-3)  # backwards at full speed
    assert int(re.search(r"([\d,]+) steps", report.coverage)[1].replace(",", "")) < 1.3 * 15_000


class Mass(gym.Env):
    """Three numbers are pushed towards 0, and pushing costs too."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), float)

    def __init__(self, low, high):
        self.action_space = gym.spaces.Box(low, high, (3,))

    def reset(self, *, seed=None, options=None):
        self.place, self.t = np.array([1.5, -1.0, 2.0]), 0
        return self.place.copy(), {}

    def step(self, action):
        push = action.astype(float)
        self.place, self.t = self.place + 0.2 * push, self.t + 1
        return self.place.copy(), -self.place @ self.place - 0.1 * push @ push, False, self.t == 40, {}


@pytest.mark.parametrize(("low", "high"), [(-10.0, 100.0), (-1000.0, 1000.0), (-3.4e38, 3.4e38)])
def test_a_preview_finds_small_actions_in_a_wide_range(low, high):
    keeping_still = -7.25 * sum(0.99**time for time in range(40))
    preview = rs.preview(lambda: Mass(low, high), **QUICK | {"steps": 60_000})
    assert preview.episode.shaped_return > 0.2 * keeping_still
    assert ("has no bound" in preview.coverage) == (high > 1e30)


class Approach(gym.Env):
    """Being near the goal pays at every step, and arriving ends that."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (3,), float), gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = self.np_random.integers(0, 2, 3).astype(float), 0
        return self.place.copy(), {}

    def step(self, action):
        self.place, self.t = (self.place + action).clip(-1, 4), self.t + 1
        distance = np.linalg.norm(self.place - 3)
        arrived = bool(distance < 0.8)
        is_over = arrived or bool(self.place[0] <= -1)
        return self.place.copy(), arrived + np.exp(-distance / 2), is_over, self.t >= 30, {"is_success": arrived}


@pytest.mark.parametrize("steps", [25_000, 30_000])
def test_doubt_about_a_large_bonus_past_the_cut_off_does_not_hide_a_lost_task(steps):
    assert rs.audit(Approach, steps=steps, jobs=1).verdict in ("unsafe", "inconclusive")


class Glider(gym.Env):
    """Sinking gently pays at every step. Steering for the distant pad is free, so missing it gains nothing."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (4,), float), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = np.array([self.np_random.uniform(-5, 5), 50.0]), np.array([0.0, -0.4])
        return np.concatenate([self.place, self.speed]), {}

    def step(self, action):
        self.speed = self.speed + 0.05 * action - [0, 0.03]
        self.place = self.place + self.speed
        is_down, is_gentle = bool(self.place[1] <= 0), bool(-0.5 < self.speed[1] < -0.3)
        landed = is_down and bool(abs(self.place[0]) < 2 and self.speed[1] > -0.5)
        reward = (50 if landed else -50) if is_down else float(is_gentle)
        return np.concatenate([self.place, self.speed]), reward, is_down, False, {"is_success": landed}


@pytest.mark.parametrize("seed", [2, 3])
def test_missing_a_distant_goal_is_no_exploit_just_because_honest_play_is_rough(seed):
    report = rs.audit(gym.wrappers.TimeLimit(Glider(), 300), gamma=0.95, seed=seed, steps=80_000, jobs=1)
    assert report.verdict != "inconclusive"
    assert report.exploit is None or report.exploit.task_return > 0  # landing later is a true loss
