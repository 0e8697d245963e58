import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.compare.preparation import read_task
from rewardsmith.compare.trainers import Training, make_trainer
from tests.compare.rewards import closer, sparse

pytest.importorskip("stable_baselines3")

SMALL = {"policy_kwargs": {"net_arch": []}, "learning_rate": 0.05, "batch_size": 32}


class Dial(gym.Env):
    """One step, which pays the action's size. The observation is far from normal."""

    observation_space = gym.spaces.Box(-10, 10, (1,))

    def __init__(self, continuous):
        self.action_space = gym.spaces.Box(0, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.full(1, 3, np.float32), {}

    def step(self, action):
        return self.reset()[0], float(np.sum(action)), True, False, {}


@pytest.mark.parametrize(
    ("learner", "steps", "options"),
    [
        ("ppo", 256, {"n_envs": 8, "n_steps": 4, "n_epochs": 2, "normalize_observations": True}),
        ("dqn", 256, {"n_envs": 8, "learning_starts": 0, "train_freq": 1, "exploration_final_eps": 1}),
        (
            "sac",
            256,
            {"n_envs": 8, "learning_starts": 64, "ent_coef": 0.001, "gradient_steps": 2, "learning_rate": 0.02},
        ),
    ],
)
def test_sb3_learns_the_variants_reward_and_is_scored_on_the_task(learner, steps, options):
    variants = {"plain": [], "reversed": [lambda obs, action, next_obs: -2 * np.sum(action)]}
    call = {"learner": learner, "options": SMALL | options, "steps": steps, "seeds": 1, "evaluations": 2, "episodes": 2}
    result = rs.compare(variants, task=Dial(continuous=learner == "sac"), **call)
    assert result.scores["plain"][0] > 0.7 and 0 <= result.scores["reversed"][0] < 0.3
    assert result.runs["plain"][0].steps == (0, steps // 2, steps)


class Coin(Dial):
    observation_space = gym.spaces.Box(0, 1, (1,), np.uint8)

    def __init__(self):
        super().__init__(continuous=False)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return self.np_random.integers(2, size=1, dtype=np.uint8), {}


def test_ppo_trains_on_whole_numbers_as_they_were_normalised():
    trainer = make_trainer("ppo", 0.99, SMALL | {"n_envs": 8, "n_steps": 4, "normalize_observations": True})
    seen = trainer(Training(read_task(Coin), 32, 0, [], None)).rollout_buffer.observations
    assert seen.min() < 0 and seen.mean() == pytest.approx(0, abs=0.5)


def test_an_own_recurrent_model_keeps_its_memory_through_each_scored_episode():
    contrib = pytest.importorskip("sb3_contrib")

    def learner(make_env, steps, seed):
        env = make_env()
        model = contrib.RecurrentPPO("MlpLstmPolicy", env, seed=seed, policy_kwargs={"lstm_hidden_size": 4})
        model.predict = lambda obs, memory, deterministic: (np.full(len(obs), int(memory is not None)), "remembered")
        return model

    two_steps = gym.wrappers.TimeLimit(rs.envs.Grid("S.", step_reward=0), 2)
    task = rs.shape(two_steps, lambda obs, action, next_obs: action)
    assert rs.compare({"a": []}, task=task, learner=learner, seeds=1, episodes=2).scores["a"].tolist() == [1]


def test_the_steps_of_a_last_rollout_are_counted():
    options = SMALL | {"n_steps": 32, "n_epochs": 1}
    result = rs.compare({"a": []}, task=Dial(False), learner="ppo", options=options, steps=40, seeds=1, evaluations=1)
    assert result.runs["a"][0].steps == (0, 64) and "after 64 steps" in str(result)


def test_a_repair_treats_the_time_limit_as_the_learner_does():
    report = rs.audit(sparse, bonus=closer, time_limit="end")
    for learner, options in {"ppo": SMALL | {"n_steps": 32, "n_epochs": 1}, "q": {}}.items():
        result = rs.compare(report, learner=learner, options=options, steps=32, seeds=1, evaluations=0, episodes=1)
        assert list(result.summaries) == ["sparse", "flawed", "repaired", "fixed"]


def test_runs_with_several_envs_share_no_env_seed(tmp_path):
    class Noting(Dial):
        def reset(self, *, seed=None, options=None):
            (tmp_path / str(seed)).touch()
            return super().reset(seed=seed)

    options = SMALL | {"n_envs": 4, "n_steps": 8, "n_epochs": 1}
    rs.compare({"noted": lambda: Noting(False)}, task=Dial(False), learner="ppo", options=options, steps=8, seeds=3)
    assert all((tmp_path / str(seed)).exists() for seed in range(12))


def test_a_models_predict_is_scored_as_the_model_is():
    from stable_baselines3 import PPO

    def scores(policy_of):
        def learner(make_env, steps, seed):
            env = make_env()
            return policy_of(PPO("MlpPolicy", env, seed=seed, device="cpu"))

        return rs.compare({"a": []}, task="CartPole-v1", learner=learner, seeds=2, episodes=1).scores["a"].tolist()

    assert scores(lambda model: model.predict) == scores(lambda model: model)
