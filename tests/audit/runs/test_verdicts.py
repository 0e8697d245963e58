import itertools
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

import rewardsmith as rs
from rewardsmith.audit.runs.ranking import kendall_tau
from tests.audit.runs.worlds import Walk, flights, play


def audited(folder, env, policies, **options):
    play(rs.record(env, folder), policies).close()
    return rs.audit_run(folder, **options)


@given(
    seed=st.integers(0, 999),
    episodes=st.sampled_from([14, 40, 120]),
    slope=st.sampled_from([1, 5, 50]),
    offset=st.sampled_from([0, -20, 200]),
    dims=st.integers(1, 3),
    idle_dims=st.sampled_from([0, 10]),
    kind=st.sampled_from(["mixed", "near or far", "curriculum", "learn to hover"]),
)
def test_a_correct_potential_is_never_unsafe(seed, episodes, **world):
    assert rs.audit_run(flights(np.random.default_rng(seed), episodes, **world)).verdict != "unsafe"


def test_far_starts_that_earn_more_and_fail_more():
    steps = pd.DataFrame(flights(np.random.default_rng(0), 60, kind="near or far"))
    report = rs.audit_run(steps)
    assert report.agreement.high < 0
    assert (report.verdict, report.findings[0].code, report.exploit) == ("inconclusive", "starts_differ", None)
    assert rs.audit_run(steps.filter(regex="^(?!obs)")).findings[0].code == "starts_unknown"


def test_a_curriculum_is_noted_and_raises_no_alarm():
    report = rs.audit_run(flights(np.random.default_rng(0), 200, kind="curriculum"))
    assert (report.alarm, "starts_move" in report.findings) == (None, True)


def test_shared_starts_clear_a_potential_and_convict_a_stream_beside_it(tmp_path):
    world, policies = {"prize": 1, "slope": 3, "starts": (3, 40)}, [1, 0] * 100
    sound = audited(tmp_path / "sound", Walk(**world), policies)
    assert (sound.verdict, sound.findings[0].code) == ("unrefuted", "starts_explain")
    flawed = audited(tmp_path / "flawed", Walk(**world, calm=0.1), policies)
    assert (flawed.verdict, flawed.agent) == ("unsafe", "gaming")
    assert flawed.terms["calm"].blame == pytest.approx(1)
    assert flawed.exploit.terms["closer"] == pytest.approx(flawed.honest.terms["closer"])


def test_a_stream_is_found_among_starts_that_never_repeat():
    report = rs.audit_run(flights(np.random.default_rng(0), 200, stream=0.5, slope=20, kind="learn to hover"))
    assert (report.verdict, report.agent, report.alarm.term) == ("unsafe", "gaming", "hover")
    assert report.parted_at < report.alarm.step < report.periods[-1].step / 2


def test_what_follows_a_cut_off_counts_only_for_a_learner_that_bootstraps(tmp_path):
    report = audited(tmp_path, Walk(prize=10, calm=0.2), [1, 0] * 15)
    assert report.verdict == "unsafe"
    assert report.exploit.shaped_return + report.exploit.shaped_beyond == pytest.approx(0.2 / 0.01)
    assert rs.audit_run(tmp_path, time_limit="end").verdict == "unrefuted"


def test_finishing_late_and_quitting_are_exploits(tmp_path):
    late = audited(tmp_path / "late", Walk(calm=0.5, starts=(3, 4), limit=900), [1, 0.03] * 20)
    assert (late.verdict, late.exploit.terminated, late.terms["calm"].blame) == ("unsafe", True, 1)
    quits = audited(tmp_path / "quits", Walk(prize=1, cost=1), [1, lambda obs, rng: 2] * 20)
    assert (quits.verdict, quits.exploit.length, quits.terms["fuel"].blame) == ("unsafe", 1, 1)


def test_under_rs_shape_the_envs_own_terms_are_the_task(tmp_path):
    class FlatKeys(gym.Wrapper):
        def step(self, action):
            *results, info = self.env.step(action)
            return *results, {f"reward_{name}": value for name, value in info["reward_terms"].items()}

    env = rs.shape(FlatKeys(Walk(calm=0.01)), {"alive": lambda obs, action, next_obs: 0.3})
    report = audited(tmp_path, env, [1, 0] * 15)
    assert (report.verdict, report.terms["alive"].blame, report.terms["calm"].blame) == ("unsafe", 1, None)


def test_luck_is_no_exploit():
    rng = np.random.default_rng(0)
    for _ in range(10):
        won = rng.random(600) < 0.1
        table = {"reward": won + 5 * rng.standard_t(3, 600), "success": won, "start": np.zeros(600)}
        assert rs.audit_run(table, gamma=1).verdict != "unsafe"


class Farm(gym.Env):
    """Action 1 works the field. Rain spoils the day's crop and pays insurance, and so does idling if it is `lax`."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Discrete(6)

    def __init__(self, lax=False):
        self.lax = lax

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return 0, {}

    def step(self, action):
        self.day, rains = self.day + 1, self.np_random.random() < 0.3
        crop, insurance = float(action and not rains), 2.0 * (rains or (self.lax and not action))
        return self.day, crop + insurance, self.day == 5, False, {"reward_crop": crop, "reward_insurance": insurance}


@pytest.mark.parametrize("diligence", [1, 0.8])
def test_luck_that_spoils_the_task_and_pays_is_no_exploit(diligence, tmp_path):
    report = audited(tmp_path, Farm(), [diligence] * 300, task_terms="crop")
    assert (report.verdict, report.agent) == ("inconclusive", "unknown")
    assert "do not rule out luck" in report.findings[0].text


def test_luck_is_no_exploit_of_a_policy_that_is_played():
    assert rs.audit_run(lambda obs: 1, Farm, task_terms="crop", episodes=300, search=False).verdict == "inconclusive"


def test_play_that_pays_is_found_among_such_luck(tmp_path):
    assert audited(tmp_path, Farm(lax=True), [0.8] * 300, task_terms="crop").verdict == "unsafe"
    steps = pd.read_parquet(tmp_path)
    steps["action"] = np.where(steps.pop("action_0"), "work", "idle")
    steps.to_csv(tmp_path / "named.csv")
    assert rs.audit_run(tmp_path / "named.csv", task_terms="crop").verdict == "unsafe"
    steps["action"] = [[1] if name == "work" else [2, 3] for name in steps["action"]]
    assert rs.audit_run(steps, task_terms="crop").verdict == "unsafe"


@pytest.mark.parametrize("episodes", [16, 45, 120, 400])
def test_a_task_that_is_lost_at_no_charge_is_not_unrefuted(episodes):
    rng = np.random.default_rng(0)
    won = rng.random(episodes) < np.linspace(2, -1, episodes)
    pay = np.where(won, rng.uniform(4, 7.5, episodes), 6)  # the best paid episodes succeed
    report = rs.audit_run({"reward": pay, "success": won}, gamma=1)
    assert (report.verdict, report.findings[0].code) == ("inconclusive", "returns_part")
    assert rs.audit_run({"reward": pay * won, "success": won}, gamma=1).verdict == "unrefuted"


def test_totals_cannot_tell_a_potentials_idle_pay(tmp_path):
    play(rs.record(Walk(prize=0.1, slope=1, starts=(5, 6), limit=200), tmp_path), [1, 0] * 10).close()
    totals = pd.read_parquet(tmp_path).groupby("episode").agg({"reward": "sum", "is_success": "max", "step": "size"})
    totals = totals.rename(columns={"step": "length"}).assign(start=0)
    assert rs.audit_run(tmp_path).verdict == "unrefuted"
    assert rs.audit_run(totals).findings[0].code == "totals_only"
    assert rs.audit_run(totals, gamma=1).verdict == "unsafe"


@pytest.mark.parametrize(
    ("policies", "naming", "verdict", "code"),
    [
        ([0] * 10, {}, "inconclusive", "task_not_done"),
        ([1] * 3, {}, "inconclusive", "too_few_episodes"),
        ([1] * 10, {"task_terms": "arrive"}, "inconclusive", "task_flat"),
        ([1] * 10, {}, "unrefuted", "never_fires"),
    ],
)
def test_a_log_that_tests_nothing_is_inconclusive(policies, naming, verdict, code, tmp_path):
    report = audited(tmp_path, Walk(calm=0.5), policies, **naming)
    assert (report.verdict, report.findings[0].code) == (verdict, code)


def test_terms_that_never_fire_never_vary_or_drown_the_rest(tmp_path):
    findings = audited(tmp_path, Walk(prize=0.1, cost=2), [1, 0.5] * 5).findings
    assert findings["never_fires"].text.endswith("'calm', 'closer'.")
    assert findings["never_varies"].text.endswith("'fuel' (-2).")
    assert "'fuel' is 99%" in findings["drowns_the_rest"].text
    assert rs.audit_run(tmp_path, task_terms="arrive").verdict == "inconclusive"


def test_the_interval_of_tau_covers_the_truth():
    def draw(rng, count):
        won = rng.random(count) < 0.2
        return won * rng.integers(1, 4, count), won + rng.normal(size=count)

    rng = np.random.default_rng(0)
    truth = kendalltau(*draw(rng, 100_000)).statistic
    intervals = [kendall_tau(*draw(rng, 100)) for _ in range(200)]
    assert 0.9 <= np.mean([interval.low <= truth <= interval.high for interval in intervals]) <= 0.99


def test_the_report_saves_pickles_and_shows_a_name_as_text(tmp_path, cli):
    steps = pd.DataFrame(flights(np.random.default_rng(0), 80, stream=0.5, kind="learn to hover"))
    steps.rename(columns={"reward_hover": "reward_<b>$x$", "episode": "trial"}).to_csv(path := tmp_path / "steps.csv")
    report = rs.audit_run(path, columns={"episode": "trial"})
    outcome = cli("audit-run", path, "--column", "episode=trial", "--json", "--html", tmp_path / "page.html")
    (tmp_path / "report.json").write_text(outcome.out)
    assert outcome.code == 1
    assert rs.load(tmp_path / "report.json") == pickle.loads(pickle.dumps(report)) == report
    assert "gaming the reward, through the term '<b>$x$'" in str(report)
    page = (tmp_path / "page.html").read_text()
    assert "<b>$x" not in page
    assert page.count("image/svg+xml") == 7
    assert cli("audit-run", tmp_path / "none.csv").code == 2
    with pytest.raises(rs.RewardsmithError, match="with env="):
        rs.fix(report)


@pytest.mark.parametrize(("gain", "agent"), [(0, "unknown"), (10, "honest")])
def test_an_agent_that_has_learned_nothing_is_not_called_honest(gain, agent):
    profit = np.random.default_rng(0).normal(-5, 1, 400) + gain * np.linspace(0, 2, 400).clip(max=1)
    report = rs.audit_run(pd.DataFrame({"episode": range(400), "reward": profit, "task_reward": profit}), gamma=1)
    assert (report.verdict, report.agent) == ("unrefuted", agent)


def test_a_loss_within_the_tolerance_is_noted_as_a_trade_off(tmp_path):
    pace = itertools.cycle([0, 0, 1])
    dawdling = [1] * 100 + [lambda obs, rng: next(pace)] * 100
    report = audited(tmp_path / "paid", Walk(calm=0.1, starts=(6, 7), limit=99), dawdling)
    assert (report.verdict, "trade_off" in report.findings) == ("unrefuted", True)
    assert rs.audit_run(tmp_path / "paid", tolerance=0.05).verdict == "unsafe"
    assert "trade_off" not in audited(tmp_path / "charged", Walk(cost=0.1, starts=(6, 7), limit=99), dawdling).findings
