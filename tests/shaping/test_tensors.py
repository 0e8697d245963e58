"""Shaping on tensors: where it runs, what it is told of, and what it refuses."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import rewardsmith as rs
from rewardsmith.audit.diagnose.blame import CLIP
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import StepSignal, UserCode
from rewardsmith.fix.paying.wrapping import with_edits
from rewardsmith.gymtools.tensors.own_terms import OwnTerms
from rewardsmith.terms import Curve, Feature, FittedFunction, GoalDistance, Subgoals
from tests.shaping.tensor_walks import TENSOR_ADAPTERS, Legged, ShowsTheLast, TensorWalk
from tests.shaping.test_conformance import assert_telescopes
from tests.shaping.walks import GAMMA, Walk

RIGHT = torch.ones(3, dtype=torch.long)
CURVES = [Curve(Feature([0]), [-1.0, 0.0, 2.0], [1.0, 3.0, -1.0]), Curve(Feature([0, 1], point=[1, 1]), [0, 3], [2, 0])]


class NoData:
    """Its tensors have shapes and no values, so any copy to the host raises an error."""

    num_envs = 4096

    def reset(self):
        return {"actor": torch.empty(self.num_envs, 2, device="meta")}, {}

    def step(self, actions):
        obs, done = self.reset()[0], torch.empty(self.num_envs, dtype=torch.bool, device="meta")
        return obs, obs["actor"][:, 0], done, done, {"final_obs": obs}


@pytest.mark.filterwarnings("error")
def test_nothing_is_copied_to_the_host():
    terms = {
        "each": rs.Potential(lambda obs: obs["actor"].norm(), GAMMA, weight=rs.terms.Linear(1, 0, 10_000)),
        "distance": rs.Potential(GoalDistance([1, 2], position="actor"), GAMMA),
        "fitted": rs.Potential(FittedFunction(2, 0.5, CURVES), GAMMA),
        "subgoals": Subgoals([lambda obs: obs["actor"][0] > 1], GAMMA),
        "refund": rs.Refund(lambda obs, action, next_obs: next_obs["actor"][1] * action, GAMMA, delay=3),
    }
    env = rs.shape(NoData(), terms)
    env.reset()
    _, reward, _, _, info = env.step(torch.empty(4096, device="meta"))
    assert (reward.device.type, reward.shape, list(info["reward_terms"])) == ("meta", (4096,), list(terms))
    assert env.terms["each"].scale == pytest.approx(1 - 4096 / 10_000)


@pytest.mark.parametrize("phi", [FittedFunction(2, 0.5, CURVES), GoalDistance([1, 2], norm=1)])
def test_a_ready_potential_agrees_with_numpy(phi):
    obs = np.random.default_rng(0).normal(0, 2, (50, 2))
    np.testing.assert_allclose(phi(torch.tensor(obs)), phi(obs), atol=1e-12)


def test_a_bonus_that_needs_a_hidden_observation_is_refused():
    env = rs.shape(TensorWalk(), lambda obs, action, next_obs: next_obs[0] == 6)
    with pytest.raises(rs.RewardsmithError, match="final_obs"):
        for _ in range(9):
            env.step(RIGHT)
    env = rs.shape(TensorWalk(), lambda obs, action, next_obs: obs[0] + action)
    assert all(env.step(RIGHT)[-1]["reward_terms"]["bonus"].min() >= 2 for _ in range(9))


def test_a_hidden_observation_is_found_out_and_the_env_left_as_it_was():
    env = rs.shape(inner := Legged(), lambda obs, action, next_obs: next_obs[0])
    for _ in range(9):
        info = env.step(RIGHT)[-1]
        assert info["reward_terms"]["bonus"].tolist() == info["position"].tolist()
    assert "reset_idx" not in vars(inner) and "reward_terms" not in inner.extras


def test_a_function_of_all_envs_must_say_so():
    with pytest.raises(rs.RewardsmithError, match="batched=True"):
        rs.shape(TensorWalk(), rs.Potential(lambda obs: obs[:, 0], GAMMA)).reset()
    with pytest.raises(rs.RewardsmithError, match=r"shape \(3, 1\)"):
        rs.shape(TensorWalk(), rs.Potential(lambda obs: obs, GAMMA, batched=True)).reset()
    with pytest.warns(UserWarning, match="`where` in place of `if`"):
        rs.shape(TensorWalk(), rs.Potential(lambda obs: 1.0 if obs[0] > 2 else 0.0, GAMMA)).reset()


def test_the_shaped_env_stands_in_for_the_env():
    env = rs.shape(inner := Legged())
    env.left = torch.full((3,), 7)  # as rsl_rl sets episode_length_buf
    assert (inner.left.tolist(), env.num_envs, len(env.step(RIGHT))) == ([7] * 3, 3, 5)
    wrapped = gym.Wrapper(rs.shape(inner := ShowsTheLast()))
    assert wrapped.unwrapped is inner


def test_a_finite_horizon_settles_a_potential():
    inner = ShowsTheLast()
    inner.cfg, inner.obs_buf[:], inner.left[:] = SimpleNamespace(is_finite_horizon=True), 2, 1
    assert rs.shape(inner, rs.Potential(lambda obs: obs[0], GAMMA)).step(RIGHT)[1].tolist() == [-2] * 3


@pytest.mark.parametrize("name", ["Counts", "ICM"])
def test_curiosity_runs_on_copies(name):
    episodes = TENSOR_ADAPTERS["tensors, rsl_rl"](rs.Refund(getattr(rs, name)(), GAMMA, time_limit="end"), 0, 12)
    assert_telescopes(episodes, lambda positions: 0, "end")
    assert any(any(episode.bonuses) for episode in episodes)


def test_one_env_of_tensors_is_given_tensors():
    terms = {
        "all": rs.Potential(lambda obs: torch.square(obs[:, 0]), 1.0, batched=True),
        "move": lambda obs, action, next_obs: torch.sum(next_obs - obs),
    }
    env = rs.shape(gym.wrappers.TransformObservation(Walk(reuse_buffer=True), torch.from_numpy, None), terms)
    place = env.reset(seed=1)[0].item()
    assert env.step(1)[-1]["reward_terms"] == {"all": (place + 1) ** 2 - place**2, "move": 1}


class LeggedRewards(Legged):
    """Adds up its reward as legged_gym does."""

    dt, reward_names = 0.02, ("place", "effort")
    cfg = SimpleNamespace(rewards=SimpleNamespace(only_positive_rewards=True))

    def __init__(self, num_envs=3, seed=0):
        super().__init__(num_envs, seed)
        self.reward_scales = {"place": 1.0 * self.dt, "effort": -3.0 * self.dt, "termination": -10 * self.dt}
        self.reward_functions = [lambda: self.obs_buf[:, 0], lambda: self.actions.double()]

    def _reward_termination(self):
        return self.obs_buf[:, 0] == 0

    def move(self, actions):
        flags, self.actions = super().move(actions), actions
        pairs = zip(self.reward_names, self.reward_functions, strict=True)
        self.rew_buf[:] = sum(function() * self.reward_scales[name] for name, function in pairs).clip(min=0)
        self.rew_buf += self._reward_termination() * self.reward_scales["termination"]
        return flags


def test_terms_are_read_from_reward_functions_before_the_reset():
    terms = OwnTerms.of(env := LeggedRewards())
    assert terms.weights() == pytest.approx({"place": 1, "effort": -3, "termination": -10})
    assert terms.clipped() == ("place", "effort")
    for actions in torch.tensor(np.random.default_rng(0).integers(2, size=(30, 3))):
        with terms.watching():
            _, _, reward, _, extras = env.step(actions)
        paid = terms.paid()
        torch.testing.assert_close(paid["place"], 0.02 * extras["position"])
        torch.testing.assert_close((paid["place"] + paid["effort"]).clip(min=0) + paid["termination"], reward)


def edited_legged_rewards(*edits):
    signals = {name: StepSignal("info", (f"reward/{name}",), 0.02, required=True) for name in ("place", "effort")}
    return with_edits(LeggedRewards(), EditedReward(edits, signals, clipped=("place", "effort")), UserCode())


def test_a_fixs_new_weight_stays_inside_the_envs_clip():
    env = edited_legged_rewards(TermEdit("effort", EditKind.WEIGHT, 2.0))
    sums = []
    for _ in range(12):
        _, _, reward, _, extras = env.step(RIGHT)
        sums.append(0.02 * (extras["position"] - 6.0).double())
        torch.testing.assert_close(reward, sums[-1].clip(min=0))
    assert (torch.stack(sums) < 0).any()


def test_a_fix_that_takes_a_stream_out_lifts_the_envs_clip_and_forgets_at_each_reset():
    env = edited_legged_rewards(TermEdit("effort", EditKind.WEIGHT, 0.5), TermEdit("place", EditKind.ONCE, 1.0))
    is_first = torch.ones(3, dtype=torch.bool)
    for _ in range(12):
        _, _, reward, done, extras = env.step(RIGHT)
        torch.testing.assert_close(reward, 0.02 * (extras["position"] * is_first - 1.5))
        is_first = done


def test_steps_are_recorded_with_their_terms(tmp_path):
    import pyarrow.parquet as pq

    env = rs.record(LeggedRewards(), tmp_path, success=lambda obs, info: obs[:, 0] == 6)
    paid = sum(env.step(RIGHT)[2].sum().item() for _ in range(20))
    env.close()
    table = {name: np.array(column) for name, column in pq.read_table(tmp_path).to_pydict().items()}
    assert (len(table["reward"]), table["reward"].sum()) == (60, pytest.approx(paid))
    np.testing.assert_allclose(table["reward_place"], 0.02 * (table["obs_0"] + 1))
    assert table["success"].any() and (table["success"] == table["terminated"]).all()


def test_a_recording_is_reported_with_the_configs_weights_and_its_clip(tmp_path):
    env = rs.record(LeggedRewards(), tmp_path)
    for actions in torch.tensor(np.random.default_rng(0).integers(2, size=(100, 3))):
        env.step(actions)
    report = rs.audit_run(tmp_path, task_terms="place")
    weights = {name: pay.weight for name, pay in report.pay.items()}
    assert weights == pytest.approx({"place": 1, "effort": -3, "termination": -10, CLIP: None})
    assert report.pay[CLIP].share > 0 and "Weight" in str(report)
