import pickle
from functools import partial

import numpy as np
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rewardsmith as rs
from tests.audit.runs.worlds import Walk, play

FLAWED, SOUND = partial(Walk, calm=0.5, starts=(3, 5), limit=12), partial(Walk, calm=0.01, starts=(3, 5), limit=12)


def waits(obs):
    return 0


def walks(obs):
    return 1


def test_checkpoints_show_where_the_returns_part_with_no_search():
    report = rs.audit_run({100: walks, 200: walks, 300: waits, 400: waits}, env=FLAWED, search=False)
    assert (report.verdict, report.agent, report.search, report.alarm.step) == ("unsafe", "gaming", None, 300)
    assert [period.task_return for period in report.periods] == [1, 1, 0, 0]
    assert report.parted_at == 200
    assert (report.exploit.seed, report.exploit.actions) == (report.honest.seed, [0] * 12)


def test_with_an_env_an_agent_that_never_succeeds_is_gaming_or_stuck(tmp_path):
    assert rs.audit_run(waits, env=FLAWED, search=False).verdict == "inconclusive"
    stuck = rs.audit_run(waits, env=SOUND, jobs=1)
    assert (stuck.verdict, stuck.agent, stuck.findings[0].code, stuck.exploit) == ("safe", "stuck", "stuck", None)
    play(rs.record(FLAWED(), tmp_path), [0] * 10).close()
    gaming = rs.audit_run(tmp_path, env=FLAWED, jobs=1)
    assert (gaming.verdict, gaming.agent, gaming.terms["calm"].blame) == ("unsafe", "gaming", 1)
    assert gaming.honest.actions == [1] * gaming.honest.length
    assert "task_not_done" not in gaming.findings
    gaming.save(tmp_path / "report.json")
    assert str(rs.load(tmp_path / "report.json")) == str(pickle.loads(pickle.dumps(gaming))) == str(gaming)
    assert "calm" in [edit.term for edit in rs.fix(gaming).edits]


def test_an_agent_that_succeeds_needs_no_search_until_a_fix_does():
    report = rs.audit_run(walks, env=FLAWED, jobs=1)
    assert (report.verdict, report.agent, report.search) == ("unrefuted", "honest", None)
    assert "succeeds 100% of the time" in str(report)
    assert report.env_report.verdict == "unsafe"


def masked():
    return ActionMasker(Walk(limit=8), lambda env: np.array([env.clock % 2, 1 - env.clock % 2, 0], bool))


@pytest.mark.parametrize(
    ("learner", "make"),
    [
        (partial(PPO, "MlpPolicy", n_steps=8, batch_size=8, n_epochs=1), SOUND),
        (partial(A2C, "MlpPolicy"), SOUND),
        (partial(DQN, "MlpPolicy", buffer_size=99), SOUND),
        (partial(MaskablePPO, "MlpPolicy", n_steps=8, batch_size=8, n_epochs=1), masked),
        (partial(RecurrentPPO, "MlpLstmPolicy", n_steps=8, batch_size=8, n_epochs=1), SOUND),
    ],
)
def test_a_saved_model_acts_as_it_did_in_training(learner, make, tmp_path):
    env = VecNormalize(DummyVecEnv([make]))
    model = learner(env, gamma=0.9, seed=1).learn(16, CheckpointCallback(8, tmp_path, save_vecnormalize=True))
    model.save(tmp_path / "rl_model_99_steps.zip")
    env.obs_rms.mean += 30  # so that a policy that is not given these statistics acts otherwise
    env.save(tmp_path / "rl_model_vecnormalize_99_steps.pkl")
    report = rs.audit_run(tmp_path, env=make, search=False, episodes=3, score="walked")
    plain, lengths, totals = make(), [], []
    for seed in range(3):
        (obs, _), memory, over, paid = plain.reset(seed=seed), None, False, []
        while not over:
            masks = {"action_masks": plain.action_masks()} if make is masked else {}
            action, memory = model.predict(env.normalize_obs(obs), memory, deterministic=True, **masks)
            obs, reward, terminated, truncated, _ = plain.step(int(action))
            over = terminated or truncated
            paid.append(reward)
        lengths.append(len(paid)), totals.append(sum(paid))
    assert (report.gamma, report.periods[0].step, report.periods[-1].step) == (0.9, 8, model.num_timesteps)
    assert (report.periods[-1].length, report.periods[-1].shaped_return) == pytest.approx(
        (np.mean(lengths), np.mean(totals))
    )
    assert "Each had its VecNormalize" in report.coverage


def test_mistakes_are_named(tmp_path):
    PPO("MlpPolicy", VecNormalize(DummyVecEnv([SOUND])), n_steps=2, batch_size=2).learn(0).save(tmp_path / "model")
    for options, message in [
        ({"vec_normalize": False}, "Pass the env that it was trained on"),
        ({"env": SOUND}, "needs the statistics of its VecNormalize"),
        ({"env": "CartPole-v1", "success": "obs[0] > 1", "vec_normalize": False}, "wrappers that it was trained with"),
    ]:
        with pytest.raises(rs.RewardsmithError, match=message):
            rs.audit_run(tmp_path / "model", **options)
    (tmp_path / "model.zip").write_text("cut short")
    with pytest.raises(rs.RewardsmithError, match="damaged"):
        rs.audit_run(tmp_path, env=SOUND)
