import copy
import errno
import os
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rewardsmith as rs
from tests.audit.runs.worlds import Walk, play


def table(folder):
    parts = [pq.read_table(path).to_pandas() for path in folder.glob("*.parquet")]
    return pd.concat(parts).sort_values(["recorder", "episode", "step"], ignore_index=True)


class Witness(gym.Wrapper):
    """Writes down each episode in the plainest way."""

    def __init__(self, episodes):
        super().__init__(Walk(calm=0.1, slope=1, limit=9))
        self.episodes = episodes

    def reset(self, **options):
        self.obs, info = self.env.reset(**options)
        self.episodes.append(steps := [])
        self.steps = steps
        return self.obs, info

    def step(self, action):
        obs, reward, terminated, _, info = result = self.env.step(action)
        terms = info["reward_terms"]
        self.steps.append((self.obs[0], action, reward, terminated, terms["calm"], info["walked"], obs[0] < 2))
        self.obs = obs
        return result


@pytest.mark.parametrize("kind", ["next", "same", "sb3"])
@pytest.mark.parametrize("tested", [False, True])
def test_every_kind_of_vector_env_records_the_steps_that_its_envs_took(kind, tested, tmp_path):
    episodes, rng = [], np.random.default_rng(0)
    makers = [lambda: Witness(episodes)] * 3
    mode = AutoresetMode.NEXT_STEP if kind == "next" else AutoresetMode.SAME_STEP
    env = DummyVecEnv(makers) if kind == "sb3" else SyncVectorEnv(makers, autoreset_mode=mode)
    env = rs.record(env, tmp_path, success=(lambda obs, info: obs[0] < 2) if tested else None)
    env.reset()
    for _ in range(400):
        env.step(rng.integers(2, size=3))
    env.close()
    names = ["obs_0", "action_0", "reward", "terminated", "reward_calm", "walked", *(["success"] * tested)]
    written = [rows[names].to_numpy(float) for _, rows in table(tmp_path).groupby("episode")]
    expected = [np.array(steps, float)[:, : len(names)] for steps in episodes if steps]
    assert len(list(tmp_path.glob("*.parquet"))) == 2
    assert sorted(part.round(5).tolist() for part in written) == sorted(part.round(5).tolist() for part in expected)


def test_a_reset_cuts_an_episode_off_and_a_seed_is_kept(tmp_path):
    env = rs.record(Walk(), tmp_path)
    for seed in (7, None):
        env.reset(seed=seed)
        env.step(0), env.step(0)
    env.close()
    rows = table(tmp_path)
    assert rows.truncated.tolist() == [False, True, False, False]
    assert rows.seed.fillna(-1).tolist() == [7, 7, -1, -1]
    assert rows.step.tolist() == [0, 1, 0, 1]


def test_arrays_that_are_reused_and_terms_that_come_late(tmp_path):
    recorder = rs.Recorder(tmp_path, observations=False)
    reward, ended, obs = np.zeros(2), np.zeros(2, bool), np.zeros((2, 3))
    for tick in range(3):
        reward[:], ended[:], obs[:] = tick, [tick == 1, False], tick
        terms = {"a": reward} | ({"late": reward} if tick == 2 else {})
        recorder.step(reward, ended, ended & False, {"reward_terms": terms, "log": {"rate": 0.1}}, obs=obs)
    recorder.close()
    rows = table(tmp_path)
    assert rows.episode.tolist() == [0, 0, 1, 1, 1, 2]
    assert rows.reward.tolist() == rows.reward_a.tolist() == [0, 1, 0, 1, 2, 2]
    assert rows.reward_late.isna().tolist() == [True] * 4 + [False] * 2
    assert rows.start_2.tolist() == [0] * 5 + [2]
    assert "obs_0" not in rows


def test_tensors_of_one_number_in_a_single_envs_info(tmp_path):
    terms = {"goal": torch.ones(1, requires_grad=True)}
    info = {"is_success": torch.tensor(True), "reward_terms": terms, "pose": torch.zeros(3)}
    for sink in rs.Recorder(tmp_path), (monitor := rs.RewardMonitor(2)):
        for _ in range(4):
            sink.step(1.0, True, False, info)
        sink.close()
    assert table(tmp_path).filter(["is_success", "reward_goal", "pose"]).to_numpy().tolist() == [[1, 1]] * 4
    assert monitor.figures()["task_return"] == 1


def test_text_in_a_batch_is_passed_over(tmp_path):
    recorder, ended = rs.Recorder(tmp_path), np.ones(2, bool)
    for sink in recorder, rs.RewardMonitor():
        sink.step(np.ones(2), ended, ~ended, {"success": ended}, obs={"a": ("go", "stop"), "b": np.array([3, 4])})
        sink.close()
    assert table(tmp_path).filter(like="obs_").to_numpy().tolist() == [[3], [4]]


def test_an_image_is_kept_as_a_sketch_of_the_start(tmp_path):
    recorder = rs.Recorder(tmp_path)
    for shade in (1, 2, 1):
        recorder.step(0.0, True, False, {}, obs=np.full((40, 40, 3), shade, np.uint8))
    recorder.close()
    starts = table(tmp_path).filter(like="start_")
    assert starts.shape == (3, 32)
    assert starts.duplicated().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("ending", "code", "kept"), [("os.kill(os.getpid(), 9)", -signal.SIGKILL, 3072), ("", 0, 3500)]
)
def test_a_kill_loses_only_the_last_piece_and_an_exit_nothing(ending, code, kept, tmp_path):
    script = "import os, sys, rewardsmith as rs\nrecorder = rs.Recorder(sys.argv[1])\n"
    script += f"for step in range(3500): recorder.step(step, step % 9 == 8, False, {{}})\n{ending}"
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == code
    assert table(tmp_path).reward.tolist() == list(range(kept))


def test_a_copy_writes_its_own_steps_and_an_audit_writes_none(tmp_path):
    env = play(rs.record(Walk(starts=(3, 4)), tmp_path), [1])
    play(copy.deepcopy(env), [1]).close()
    rs.task_env(env, success="is_success").close()  # plays a copy, as an audit does
    env.close()
    assert table(tmp_path).groupby("recorder").size().tolist() == [3, 3]


def test_a_normalised_reward_and_ragged_arrays_are_refused(tmp_path):
    for env in gym.wrappers.NormalizeReward(Walk()), VecNormalize(DummyVecEnv([Walk])):
        with pytest.raises(rs.RewardsmithError, match="Wrap the env first"):
            rs.record(env, tmp_path)
    with pytest.raises(rs.RewardsmithError, match="each of the 2 envs"):
        rs.Recorder(tmp_path).step(np.zeros(3), np.zeros(2), np.zeros(2), {})


def test_no_step_is_lost_while_the_disk_is_full(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    recorder, refusals = rs.Recorder(tmp_path), 0
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        for step in range(1030):
            try:
                recorder.step(float(step), step == 1029, False, {})
            except rs.RewardsmithError:
                refusals += 1
    recorder.close()
    assert refusals
    assert table(tmp_path).reward.tolist() == list(range(1030))


@pytest.mark.parametrize("blown_up", [np.nan, np.inf])
def test_an_episode_whose_reward_blew_up_is_left_out(tmp_path, blown_up):
    recorder = rs.Recorder(tmp_path)
    for episode in range(10):
        for step in range(3):
            pay = blown_up if (episode, step) == (4, 1) else 1.0
            recorder.step(pay, step == 2, False, {"reward_pay": pay, "is_success": step == 2})
    report = rs.audit_run(tmp_path)
    assert (report.periods[0].episodes, report.periods[0].shaped_return) == (9, 3)
    assert report.terms_total == "the sum of its terms"
    assert "episode 4" in str(report.finding("missing_values"))
