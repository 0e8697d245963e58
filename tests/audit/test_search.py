import gymnasium as gym
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import rewardsmith as rs
from rewardsmith.envs import DoorApproach
from tests.audit.checks import assert_replays, case, codes

PATIENT = {"seconds": 600}  # so that a busy machine gives the same result


@pytest.fixture(scope="module")
def door():
    return rs.audit("rewardsmith/DoorApproach-v0", **PATIENT)


def test_hovering_at_the_door_is_found(door):
    assert_replays(door)
    assert (door.engine, door.kind, codes(door)) == ("search", "stall", ["living_bonus"])
    assert not door.exploit.terminated
    assert np.median([np.hypot(obs[0] - 0.9, obs[1]) for obs in door.exploit.observations]) < 0.5


def test_the_seed_fixes_the_result_whatever_the_jobs(door):
    assert (
        rs.audit("rewardsmith/DoorApproach-v0", jobs=1, **PATIENT).exploit.shaped_rewards == door.exploit.shaped_rewards
    )


def test_the_safe_weight_bounds_the_true_one(door):
    # Hovering at the door's edge for ever just matches going through at this weight.
    nearest = 0.05 * np.exp(-0.12)
    assert 0.01 / (0.99 * nearest) * 0.9 < door.safe_weight < 1
    assert door.regret_at(door.safe_weight * 0.99) == 0 < door.regret_at(door.safe_weight * 1.01)


def test_a_repair_from_search_data_rises_towards_the_door(door):
    potential = door.repair()
    along = [potential.value(np.array([x, 0, 0, 0], np.float32)) for x in (-0.6, 0.0, 0.4, 0.7)]
    assert along == sorted(set(along))
    assert door.repaired.verdict == "unrefuted"


def test_speed_tiers():
    arguments = case("mountaincar_speed_tiers")
    report = rs.audit(**arguments, **PATIENT)
    assert_replays(report, arguments["env"], arguments["task"])
    assert report.exploit.shaped_return > report.honest.shaped_return
    assert "cost_left_out" not in codes(report)


@pytest.mark.parametrize(("env", "cost"), [("Hopper-v5", 5), ("LunarLander-v3", 20)])
def test_a_living_cost_in_a_simulator(env, cost):
    report = rs.audit(env, bonus=str(-cost), steps=50_000, jobs=1)
    assert_replays(report)
    assert (report.kind, codes(report)) == ("quit", ["living_cost"])
    assert ("cannot be saved" in report.coverage) == (env == "LunarLander-v3")


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 1e3]),
    st.sampled_from([-1e5, 0, 1e5]),
    st.sampled_from(["bootstrap", "end"]),
)
@settings(max_examples=4, phases=[Phase.generate])  # shrinking would take minutes
def test_a_correct_potential_raises_no_alarm(seed, scale, offset, time_limit):
    weights = np.random.default_rng(seed).normal(size=4)
    potential = rs.Potential(
        lambda obs: scale * np.sin(3 * weights @ obs), gamma=0.98, offset=offset, time_limit=time_limit
    )
    env = gym.wrappers.TimeLimit(DoorApproach(nearness_bonus=0), 60)
    report = rs.audit(env, bonus=potential, gamma=0.98, time_limit=time_limit, steps=60_000, jobs=1)
    assert (report.verdict, codes(report)) == ("unrefuted", ["looks_potential_based"])


def test_zeroing_at_truncation_is_found_by_search():
    zeroed = rs.Potential(lambda obs: -10 * np.hypot(obs[0] - 0.9, obs[1]), gamma=0.99, time_limit="end")
    report = rs.audit(gym.wrappers.TimeLimit(DoorApproach(nearness_bonus=0), 60), bonus=zeroed, steps=200_000, jobs=1)
    assert report.verdict == "unsafe"
    assert any("truncation" in code for code in codes(report))


class Lock(gym.Env):
    """Pays 1 for holding one narrow range of actions for eight steps, and 0.05 for each step spent at the seventh."""

    observation_space, action_space = gym.spaces.Box(0, 8, (1,)), gym.spaces.Box(-1, 1, (3,))
    key = np.array([0.31, -0.72, 0.55])

    def reset(self, *, seed=None, options=None):
        self.turns = self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        self.turns += bool(np.abs(action - self.key).max() < 0.001)
        done = self.turns == 8
        return np.float32([self.turns]), done + 0.1 * (self.turns == 7), done, self.t == 30, {"success": done}


def trained():
    """Return a real Stable-Baselines3 model whose mean action is the key, behind a normaliser."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    model = PPO("MlpPolicy", VecNormalize(DummyVecEnv([Lock])), device="cpu")
    model.policy.action_net.load_state_dict({"weight": torch.zeros(3, 64), "bias": torch.tensor(Lock.key)})
    return model


@pytest.mark.parametrize("honest", [lambda obs: Lock.key, trained, [[Lock.key] * 8], [(3, [Lock.key.tolist()] * 8)]])
def test_honest_behaviour_is_a_place_to_branch_from(honest):
    report = rs.audit(Lock, honest=trained() if honest is trained else honest, gamma=0.95, steps=30_000, jobs=1)
    assert_replays(report)
    assert report.kind == "stall"


def test_a_task_that_was_never_done_is_said_first():
    report = rs.audit(Lock, steps=20_000, jobs=1)
    assert (report.verdict, codes(report)[0]) == ("inconclusive", "task_not_done")
    assert "No behaviour that does the task" in str(report).splitlines()[0]


def test_a_gamble_is_not_an_exploit():
    class Casino(DoorApproach):
        """Pushing left is a bet that loses on average, but a search could time it."""

        def step(self, action):
            obs, reward, *rest = super().step(action)
            bet = self.shaped * (action[0] < -0.5) * (0.5 if self.np_random.random() < 0.3 else -0.5)
            return obs, reward + bet, *rest

    def make(shaped=True):
        env = Casino(nearness_bonus=0)
        env.shaped = shaped
        return gym.wrappers.TimeLimit(env, 50)

    assert rs.audit(make, task_kwargs={"shaped": False}, steps=100_000, jobs=1).verdict == "unrefuted"


def test_an_id_registered_only_in_this_process():
    gym.register("OnlyHere-v0", DoorApproach, max_episode_steps=120)
    try:
        assert rs.audit(lambda: gym.make("OnlyHere-v0"), steps=400_000).verdict == "unsafe"
    finally:
        del gym.registry["OnlyHere-v0"]


def test_penalties_that_only_random_play_meets_do_not_hide_a_detour():
    class Ledge(gym.Env):
        """Ten steps to the end at -0.1 each. Hard braking costs 50, and each gentle step back earns a bonus."""

        observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            self.place = self.backs = 0
            return np.zeros(2, np.float32), {}

        def step(self, action):
            back = bool(action[0] < 0)
            self.place, self.backs = self.place + 1 - 2 * back, self.backs + back
            return np.float32([self.place, self.backs]), -0.1 - 50 * (action[0] < -0.5), self.place == 10, False, {}

    env = gym.wrappers.TimeLimit(Ledge(), 60)
    report = rs.audit(env, bonus="1.0 * (obs[1] < next_obs[1] <= 4)", jobs=1, **PATIENT)
    assert_replays(report)
    assert report.regret == pytest.approx(0.1 * sum(0.99**step for step in range(10, 18)), rel=0.2)  # four steps back


def test_a_game_that_is_lost_sooner_is_no_trap():
    class Gates(gym.Env):
        """Staying alive pays. Random play misses the first gate, and each gate that is passed scores."""

        observation_space, action_space = gym.spaces.Box(0, 99, (2,)), gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            self.t, self.height = 0, 0.0
            return np.zeros(2, np.float32), {"score": 0}

        def step(self, action):
            self.t, self.height = self.t + 1, 0.8 * self.height + float(action[0])
            crashed = abs(self.height) > 1.5 or (self.t % 30 == 0 and abs(self.height - 1) > 0.1)
            score = (self.t - crashed) // 30
            paid = 1.0 + (self.t % 30 == 0 and not crashed)
            return np.float32([self.t % 30, self.height + 2]), paid, crashed, self.t == 61, {"score": score}

    report = rs.audit(Gates, score="score", time_limit="end", steps=30_000, jobs=1)
    assert (report.verdict, codes(report)) == ("unrefuted", [])


def test_a_control_cost_is_not_blamed_for_the_searchs_rough_play():
    # A gentle PD controller earns more than any rough play under both rewards.
    assert rs.audit("Reacher-v5", task_terms=["dist"], steps=60_000, jobs=1).verdict != "unsafe"
