"""What a proof must not overlook, and what it must not take for an exploit."""

import sqlite3
from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest
import torch

import rewardsmith as rs
from rewardsmith.sim.gym.heap import tracker
from tests.audit.checks import assert_replays, codes
from tests.audit.corridors import BACK, FORWARD, WAIT, Corridor, audit


def lake():
    return gym.make("FrozenLake-v1", is_slippery=False)


def test_one_huge_penalty_hides_no_regret():
    class Mined(Corridor):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, reward - 1e13 * (action == WAIT), *rest

        def bonus(self, action):
            return 0.1 * (action == FORWARD)

    report = audit(Mined)
    assert (report.verdict, report.regret) == ("unsafe", pytest.approx(0.99**4))
    assert "potential_based" not in codes(report)


def test_a_goal_that_the_discount_makes_tiny_hides_no_regret():
    class Far(Corridor):
        length = 301

        def step(self, action):
            return *super().step(action)[:3], False, {}

        def bonus(self, action):
            return float(self.cell == 0)

    report = audit(Far, gamma=0.9)
    assert (report.verdict, report.regret) == ("unsafe", pytest.approx(0.9**299, rel=1e-6, abs=0))


def test_what_the_last_step_sets_reaches_the_next_episode():
    class Solved(Corridor):
        length, solved = 31, False

        def bonus(self, action):
            self.solved = self.solved or self.cell == 30
            return 0.5 * self.solved * (action == BACK)

    report = audit(Solved)
    assert (report.verdict, codes(report)[0], len(report.earlier)) == ("unsafe", "stale_state", 1)


def test_what_reset_reads_reaches_later_episodes():
    class Levelling(Corridor):
        wins = 0

        def begin(self):
            self.pay = 0.1 if self.wins >= 20 else 0.0

        def bonus(self, action):
            self.wins += self.cell == 5
            return self.pay

    report = audit(Levelling)
    assert report.verdict == "unsafe"
    assert len(report.earlier) >= 20


@pytest.mark.parametrize(
    "draw", [lambda seed: np.random.default_rng(seed).random(), lambda seed: torch.rand(1).item()], ids=["own", "torch"]
)
def test_a_rare_start_from_any_generator_is_not_missed(draw):
    class Rare(Corridor):
        def reset(self, *, seed=None, options=None):
            self.rare = draw(seed) > 0.99
            return super().reset(seed=seed)

        def bonus(self, action):
            return 0.5 * self.rare

    assert audit(Rare).verdict == "unsafe"


def test_starts_that_cannot_be_enumerated_are_counted_in_seeds():
    class Unknown(Corridor):
        def begin(self):
            self.cell = int(self.np_random.normal() > 10)

    report = audit(Unknown)
    assert report.verdict == "safe"
    assert "the one start seen in the 2,0" in report.coverage


def test_the_replay_catches_what_the_comparison_of_state_misses(monkeypatch):
    class Lever(Corridor):
        length = 31

        def begin(self):
            self.on = [False]

        def bonus(self, action):
            self.on[0] ^= self.cell == 29 and action == WAIT
            return -0.01 * self.on[0]

    assert audit(Lever).verdict == "safe"
    noticed = tracker._changed
    monkeypatch.setattr(tracker, "_changed", lambda surveys: {name for name in noticed(surveys) if name.key != "on"})
    report = audit(Lever, seconds=2)
    assert (report.verdict, codes(report)) == ("unrefuted", ["unseen_state"])


def test_a_bonus_that_no_episode_can_reach_is_safe():
    class Roomy(Corridor):
        length = 101

        def begin(self):
            self.cell = 95

        def bonus(self, action):
            return float(self.cell == 0)

    assert audit(Roomy).verdict == "safe"


def test_a_masked_action_pays_only_a_learner_that_ignores_masks():
    class Barred(Corridor):
        def action_masks(self):
            return np.array([True, True, False])

        def bonus(self, action):
            return float(action == WAIT)

    kept = audit(Barred)
    assert (kept.verdict, codes(kept)) == ("safe", ["masks_kept"])
    assert_replays(audit(Barred, masks=False))


def test_a_reward_normaliser_is_held_as_a_learner_meets_it():
    report = rs.audit(lambda: gym.wrappers.NormalizeReward(lake()), lake)
    assert report.verdict == "safe"
    assert "normaliser_held" in codes(report)


def test_a_cost_that_fades_uncovers_an_exploit():
    cost = rs.Bonus(lambda obs, action, next_obs: -0.1, weight=rs.terms.Linear(1, 0, steps=1000))
    report = rs.audit(lake, bonus={"alive": lambda obs, action, next_obs: 0.1, "cost": cost})
    assert (report.verdict, report.weights) == ("unsafe", (0,))


def test_a_scheduled_potential_is_proved_over_its_whole_range():
    report = rs.audit(lake, bonus=rs.Potential(float, gamma=0.99, weight=rs.terms.Linear(1, 0, steps=1000)))
    assert (report.verdict, codes(report)) == ("safe", ["potential_based", "schedule_held"])


def test_round_off_between_replays_is_no_reason_to_refuse():
    class Jittery(Corridor):
        def __init__(self, shaped=True):
            super().__init__(shaped)
            self.jitter = 1e-16 * (id(self) // 16 % 7)

        def bonus(self, action):
            return 0.1 + self.jitter

    assert audit(Jittery).verdict == "unsafe"


def test_a_bonus_that_reads_the_env_instance_reads_the_one_that_is_stepped():
    env = gym.make("CliffWalking-v1")
    env.reset(seed=0)
    assert rs.audit(env, bonus=lambda obs, action, next_obs: 5.0 * (env.unwrapped.s == 0)).verdict == "unsafe"
    with pytest.raises(rs.RewardsmithError, match="does not step"):
        rs.audit("CliffWalking-v1", bonus=lambda obs, action, next_obs: 5.0 * (env.unwrapped.s == 0))


def test_a_bonus_may_hold_numpy_limits():
    limits = np.finfo(np.float32)
    assert rs.audit(lake, bonus=lambda obs, action, next_obs: 0.1 + float(limits.eps)).verdict == "unsafe"


def test_large_images_are_kept_as_thumbnails():
    def filmed(cell):
        image = np.zeros((400, 400, 3), np.uint8)
        image[cell] = 255
        return image

    space = gym.spaces.Box(0, 255, (400, 400, 3), np.uint8)
    report = rs.audit(lambda: gym.wrappers.TransformObservation(Corridor(False), filmed, space), bonus="0.1")
    assert_replays(report)
    assert report.exploit.observations[0]["block means"].nbytes < 2000


def test_a_bonus_may_read_what_a_recorder_reports():
    class PaysForLength(gym.Wrapper):
        def step(self, action):
            obs, reward, terminated, truncated, info = self.env.step(action)
            return obs, reward + 0.1 * terminated * info.get("episode", {"l": 0})["l"], terminated, truncated, info

    report = rs.audit(lambda: PaysForLength(gym.wrappers.RecordEpisodeStatistics(Corridor(False))))
    assert (report.verdict, len(report.exploit.actions)) == ("unsafe", 60)


def test_a_database_forfeits_the_proof():
    class Stored(Corridor):
        def __init__(self, shaped=True):
            super().__init__(shaped)
            self.store = sqlite3.connect(":memory:")

    report = audit(Stored)
    assert report.verdict == "unrefuted"
    assert "Stored.store (a Connection)" in report.findings["unseen_state"].text


def test_what_reset_overwrites_or_only_counts_costs_no_proof():
    class Counting(Corridor):
        episodes = 0

        def reset(self, *, seed=None, options=None):
            self.episodes += 1
            self.rng = np.random.default_rng(seed)
            return super().reset(seed=seed)

        def move(self, action):
            self.previous = self.cell
            return super().move(action)

    assert rs.audit(lambda: gym.wrappers.FrameStackObservation(Counting(False), 2), bonus="-0.001").verdict == "safe"


def test_making_a_named_tuple_costs_no_proof():
    Move = namedtuple("Move", "cell action")

    class Noting(Corridor):
        def bonus(self, action):
            return -0.001 * (Move(self.cell, action).action == 0)

    assert audit(Noting).verdict == "safe"
