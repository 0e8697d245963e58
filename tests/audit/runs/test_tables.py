import gzip
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer

import rewardsmith as rs
from tests.audit.runs.worlds import GAMMA, Walk, flights, play


@pytest.fixture(scope="module")
def steps():
    return pd.DataFrame(flights(np.random.default_rng(0), 40, stream=0.5, slope=1, dims=1, kind="learn to hover"))


def answer(source, **options):
    report = rs.audit_run(source, **options)
    blame = {name: round(term.blame or 0, 9) for name, term in report.terms.items()}
    pair = [(one.length, round(one.task_return, 9), round(one.shaped_return, 9)) for one in report.worst_pair]
    return report.verdict, blame, round(report.agreement.estimate, 9), pair, [p.episodes for p in report.periods]


@pytest.fixture(scope="module")
def clean(steps):
    return answer(steps)


def test_returns_and_pay_are_those_of_a_plain_groupby(steps):
    report, discount = rs.audit_run(steps), GAMMA**steps.step
    sums = steps.assign(task=discount * steps.success, shaped=discount * steps.reward).groupby("episode").sum()
    assert report.verdict == "unsafe"
    assert report.agreement.estimate == pytest.approx(sums.task.round(9).corr(sums.shaped.round(9), method="kendall"))
    products = (sums.shaped.values[:, None] - sums.shaped.values).clip(min=0) * (
        sums.task.values - sums.task.values[:, None]
    )
    assert [one.name for one in report.worst_pair] == [f"episode {at}" for at in divmod(products.argmax(), len(sums))]
    assert report.pay["hover"].in_failures == pytest.approx(sums.reward_hover[sums.success == 0].mean())
    assert report.pay["hover"].in_successes == pytest.approx(sums.reward_hover[sums.success == 1].mean())
    assert report.pay["hover"].paying_steps == pytest.approx((steps.reward_hover > 0).mean())


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def with_lists(table, kind):
    return table.filter(regex="^(?!obs_)").assign(obs=[kind(row) for row in table.filter(like="obs_").to_numpy()])


SAVED_AS = {
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "tabs, CRLF and a mark": lambda t: "\ufeff" + csv(t, sep="\t", lineterminator="\r\n"),
    "capitals and spaces": lambda t: csv(t.rename(columns=lambda name: name.title().replace("_", " "))),
    "TRUE": lambda t: csv(t).replace("True", "TRUE").replace("False", "FALSE"),
    "padded cells": lambda t: csv(t).replace(",", ", "),
    "blank rows": lambda t: csv(t).replace("\n3,0,", "\n\n" + "," * 10 + "\n  \n3,0,") + "\n\n",
    "a title": lambda t: "Reward, run 7\nexported today;;\n\n" + csv(t, sep=";"),
    "shuffled": lambda t: csv(t.sample(frac=1, random_state=0)),
    "an index and a note": lambda t: t.assign(note="ok, fine").to_csv(),
    "names for episodes": lambda t: csv(t.assign(episode="ep" + t.episode.astype(str)).sample(frac=1, random_state=0)),
    "steps from 1": lambda t: csv(t.assign(step=t.step + 1)),
    "steps through the run": lambda t: csv(t.assign(step=8 * t.index).drop(columns="episode").sample(frac=1)),
    "no episode": lambda t: csv(t.drop(columns="episode")),
    "no step": lambda t: csv(t.drop(columns="step")),
    "done alone": lambda t: csv(t.assign(done=t.terminated | t.truncated).drop(columns=["terminated", "truncated"])),
    "no flags": lambda t: csv(t.drop(columns=["terminated", "truncated"])),
    "lists": lambda t: csv(with_lists(t, np.ndarray.tolist).sample(frac=1, random_state=0)),
    "arrays": lambda t: csv(with_lists(t, np.float32), sep=";", decimal=","),
    "tuples of NumPy's numbers": lambda t: csv(with_lists(t, tuple)),
    "a count of steps by another name": lambda t: csv(t.drop(columns="episode").rename(columns={"step": "tick"})),
    "nested names": lambda t: csv(t.rename(columns=lambda name: name.replace("reward_", "reward_terms/"))),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_gives_the_same_answer(form, steps, clean, tmp_path):
    (path := tmp_path / "steps.csv").write_bytes(SAVED_AS[form](steps).encode())
    assert answer(path) == clean


def test_other_containers_and_other_names(steps, clean, tmp_path):
    terms = steps.filter(like="reward_").rename(columns=lambda name: name.removeprefix("reward_")).to_dict("records")
    nested = steps.filter(regex="^(?!reward_|obs_)").assign(
        reward_terms=terms, obs=list(steps.filter(like="obs_").values)
    )
    nested.to_parquet(tmp_path / "nested.parquet")
    (tmp_path / "steps.csv.gz").write_bytes(gzip.compress(csv(steps).encode()))
    assert answer(tmp_path / "nested.parquet") == answer(tmp_path / "steps.csv.gz") == clean
    assert answer(steps.set_index(["episode", "step"])) == clean
    names = {"episode": "Trial", "reward": "pay", "success": "won", "reward_hover": "h", "obs_0": "x"}
    assert answer(steps.rename(columns=names), columns=names) == clean
    assert answer(steps, success=lambda obs, info: info["reward_goal"] > 0) == clean


def with_cell(column, value, row=3):
    def change(table):
        table = table.astype({column: object})
        table.loc[row, column] = value
        return csv(table)

    return change


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (with_cell("reward", ""), "row 4 has no finite number under 'reward'"),
        (with_cell("reward_hover", "#DIV/0!"), "row 4 has '#DIV/0!' under 'reward_hover'"),
        (with_cell("reward", "1,5"), "row 4 has '1,5' under 'reward', which could be read in two ways"),
        (with_cell("episode", ""), "row 4 has no finite number under 'episode'"),
        (with_cell("obs_0", "", row=0), "episode 0 has no finite number under 'obs_0'"),
        (lambda t: csv(t.assign(success=t.success.where(t.episode != 2))), "episode 2 has nothing under 'success'"),
        (lambda t: csv(t.drop(index=1)), "episode 0 goes from step 0 to 2"),
        (lambda t: csv(t[t.step % 2 == 0]), "goes from step 0 to 2"),
        (lambda t: csv(pd.concat([t, t])), "has step 0 twice"),
        (lambda t: csv(t.drop(columns="step").sample(frac=1, random_state=0)), "no column 'step'"),
        (lambda t: csv(t.drop(columns="episode").sample(frac=1, random_state=0)), "no column 'episode'"),
        (lambda t: csv(t.drop(columns="reward")), "no column 'reward'.*reward_goal"),
        (lambda t: csv(t.drop(columns="success")), r"Nothing says what the task is.*\(goal, hover, closer\)"),
        (lambda t: csv(t)[:-30], "cells where the header has 11"),
        (lambda t: csv(t[:0]), "no rows"),
        (with_cell("success", 100), "row 4 has 100 under 'success'"),
        (lambda t: csv(with_lists(t, lambda row: "[0. 1. ... 8. 9.]")), "under 'obs' was shortened.*Parquet"),
        (lambda t: csv(t).encode("utf-16").decode("latin-1"), "not UTF-8"),
    ],
)
def test_a_spoilt_table_is_refused_by_its_cause(spoil, message, steps, tmp_path):
    (path := tmp_path / "steps.csv").write_bytes(spoil(steps).encode("latin-1"))
    with pytest.raises(rs.RewardsmithError, match=message):
        rs.audit_run(path)


def test_blanks_and_parts_of_episodes_are_owned_up_to(steps, clean):
    sparse = steps.assign(reward_goal=steps.reward_goal.where(steps.success))
    assert answer(sparse) == clean
    assert f"{(~steps.success).sum():,} under 'reward_goal'" in rs.audit_run(sparse).findings["missing_values"].text
    assert "38 episodes" in (coverage := rs.audit_run(steps[1:-1]).coverage)
    assert coverage.endswith("2 more.")


def test_a_row_for_each_episode(steps):
    totals = steps.groupby("episode").sum().assign(length=steps.groupby("episode").size()).drop(columns="step")
    totals = totals.assign(**steps.groupby("episode").first().filter(like="obs_")).reset_index()
    report = rs.audit_run(totals)
    assert (report.verdict, report.gamma, max(report.terms, key=lambda name: report.terms[name].blame)) == (
        "unsafe",
        1,
        "hover",
    )
    assert report.agreement.estimate == pytest.approx(totals.success.corr(totals.reward, method="kendall"))


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("Total,500,1000,100", "row 101 has the sum of all the others"),
        (",500,1000,", "row 101 has the sum of all the others"),
        ("Average,5,10,1", "row 101 has 'Average' under 'episode'"),
        ("Mittelwert,5,10,1", "row 101 has 'Mittelwert' under 'episode'"),
    ],
)
def test_a_row_that_sums_up_the_others_is_refused(last_row, message, tmp_path):
    rows = "".join(f"{episode},5,10,1\n" for episode in range(100))
    (path := tmp_path / "totals.csv").write_text(f"episode,reward,length,success\n{rows}{last_row}\n")
    with pytest.raises(rs.RewardsmithError, match=message):
        rs.audit_run(path)


def test_lists_that_were_read_back_as_text(steps, clean, tmp_path):
    with_lists(steps, np.ndarray.tolist).to_csv(tmp_path / "steps.csv")
    assert answer(pd.read_csv(tmp_path / "steps.csv")) == clean


@pytest.mark.parametrize("in_turn", [True, False])
@pytest.mark.parametrize("column", ["rank", "lane"])
def test_interleaved_envs_are_refused_by_their_column(column, in_turn, tmp_path):
    rng = np.random.default_rng(0)
    envs = np.arange(1600) % 4 if in_turn else rng.integers(4, size=1600)
    tick = pd.Series(envs).groupby(envs).cumcount()
    won, cut = (envs < 2) & (tick % 5 == 4), (envs >= 2) & (tick % 20 == 19)
    table = pd.DataFrame({"reward": won + 0.3 * (envs >= 2), "success": won, "terminated": won, "truncated": cut})
    named = table.assign(**{column: np.array(list("abcd"))[envs]})
    named.to_csv(path := tmp_path / "steps.csv", index=False)
    for source in named, path:
        with pytest.raises(rs.RewardsmithError, match=f"several envs.*{column}"):
            rs.audit_run(source)
    assert answer(path, columns={"env": column}) == answer(table.assign(env_idx=envs, copy=envs))
    with pytest.raises(rs.RewardsmithError, match="several envs took turns"):
        rs.audit_run(table)
    if in_turn:
        with pytest.raises(rs.RewardsmithError, match=f"several envs.*{column}"):
            rs.audit_run(named.assign(done=won | cut).drop(columns=["terminated", "truncated"]))


def ends_of(rng, envs):
    """Return the flags of some envs' steps in turn, with episodes of 10 to 60 steps."""
    flags = np.zeros((9000, envs), bool)
    for env in range(envs):
        flags[np.cumsum(rng.integers(10, 60, size=150)), env] = True
    return flags[:3000].ravel()


@pytest.mark.parametrize("envs", [1, 2, 3, 16])
def test_rows_are_taken_for_one_envs_only_if_their_ends_show_it(envs):
    for seed in range(5):
        done = ends_of(np.random.default_rng(seed), envs)
        table = {"reward": done * 1.0, "success": done, "done": done}
        if envs > 1:
            with pytest.raises(rs.RewardsmithError, match="several envs took turns"):
                rs.audit_run(table)
        report = rs.audit_run(table, columns={"env": ""} if envs > 1 else None)
        assert done.sum() <= sum(period.episodes for period in report.periods) <= done.sum() + 1


def test_envs_that_end_like_clockwork_at_different_times_are_not_taken_for_one():
    done = ((np.arange(5000)[:, None] + [0, 30]) % 100 == 99).ravel()
    with pytest.raises(rs.RewardsmithError, match="several envs took turns"):
        rs.audit_run({"reward": done * 1.0, "success": done, "done": done})


def test_the_monitor_file_of_stable_baselines3(tmp_path):
    rows = "".join(f"{0.3 * at},{min(5 + at, 30)},{0.7 * at},{at < 25}\n" for at in range(50))
    (path := tmp_path / "0.monitor.csv").write_text(f'#{{"t_start": 1.5, "env_id": "None"}}\nr,l,t,is_success\n{rows}')
    report = rs.audit_run(path)
    assert (report.verdict, report.alarm.kind, report.periods[-1].step) == ("inconclusive", "trading", 1175)
    assert "starts_unknown" in report.findings


def test_a_recording_is_read_before_it_is_closed_and_with_the_users_functions(tmp_path):
    def arrived(obs, info):
        return obs[0] == 0

    envs = [play(rs.record(Walk(calm=0.5), tmp_path, success=arrived), [chance] * 20) for chance in (1, 0)]
    for naming in (
        {},
        {"success": arrived},
        {"success": "info['walked'] > 2"},
        {"score": "walked"},
        {"task_terms": "arrive"},
    ):
        report = rs.audit_run(tmp_path, **naming)
        assert (report.verdict, report.terms["calm"].blame, report.alarm.term) == ("unsafe", 1, "calm")
    renamed = rs.audit_run(tmp_path, terms=lambda info: {"peace": info["reward_calm"]})
    assert (renamed.terms["peace"].blame, renamed.terms["(the rest)"].blame) == (1, 0)
    assert len(envs) == 2


def test_the_first_format_of_recordings_and_reports_still_opens():
    folder = Path(__file__).parents[2] / "fixtures"
    saved, fresh = rs.load(folder / "run_audit_v1.json"), rs.audit_run(folder / "recording_v1")
    assert saved.verdict == fresh.verdict == "unsafe"
    assert saved.agreement.estimate == pytest.approx(fresh.agreement.estimate)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = Walk(calm=0.5, starts=(3, 5)), []
    for seed in range(16):
        steps = [(env.reset(seed=seed)[0], 0.0, False, False, {"is_success": False, "reward_terms": {"calm": 9.0}})]
        while not (steps[-1][2] or steps[-1][3]):
            steps.append(env.step(seed % 2))
        obs, rewards, terminated, truncated, infos = map(list, zip(*steps, strict=True))
        logged = {"is_success": [info["is_success"] for info in infos]}
        logged["reward_terms"] = {"calm": [info["reward_terms"]["calm"] for info in infos]}
        buffers.append(
            EpisodeBuffer(
                seed, seed, None, obs, [seed % 2] * len(obs[1:]), rewards[1:], terminated[1:], truncated[1:], logged
            )
        )
    dataset = minari.create_dataset_from_buffers(
        "walk/calm-v0", buffers, action_space=env.action_space, observation_space=env.observation_space
    )
    for source, naming in (dataset, {}), (tmp_path / "walk" / "calm-v0", {"success": lambda obs, info: obs[0] == 0}):
        report = rs.audit_run(source, **naming)
        assert (report.verdict, report.terms["calm"].blame, report.pay["calm"].in_failures) == ("unsafe", 1, 15)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "cp932"])
def test_a_spreadsheets_encoding_is_read(steps, clean, tmp_path, encoding):
    text = csv(steps.assign(note="5°"), sep="\t")
    (tmp_path / "log.txt").write_text(text, encoding)
    assert answer(tmp_path / "log.txt") == clean
    (tmp_path / "log.txt").write_text(f"{text}1\t5°\n", encoding)
    with pytest.raises(rs.RewardsmithError, match="has 2 cells"):
        rs.audit_run(tmp_path / "log.txt")


def test_columns_that_name_folders_are_read(steps, clean, tmp_path):
    steps.to_parquet(tmp_path, partition_cols=["episode"])
    assert answer(tmp_path) == clean


def test_numbered_files_are_joined_in_the_order_of_their_numbers(steps, clean, tmp_path):
    for first in range(0, len(steps), 100):
        steps[first : first + 100].drop(columns="step").to_parquet(tmp_path / f"part-{first // 100}.parquet")
    assert answer(tmp_path) == clean


def test_long_numbers_keep_episodes_apart(steps, clean, tmp_path):
    table = steps.assign(episode=steps.episode + 17 * 10**17)
    table.to_csv(tmp_path / "log.csv")
    assert answer(table) == answer(tmp_path / "log.csv") == clean


def test_episodes_named_by_hashes_keep_their_order(steps, clean):
    assert answer(steps.assign(episode=[f"{episode * 2654435761 % 2**32:08x}" for episode in steps.episode])) == clean


@pytest.mark.parametrize(
    ("names", "named_steps"),
    [
        (("initial", "final"), None),
        (("500k", "1M"), None),
        ((0.25, 0.5), None),
        (("ppo2_9000.zip", "ppo2_10000.zip"), [9000, 10000]),
    ],
)
def test_checkpoints_are_in_order_and_at_true_steps(steps, names, named_steps):
    is_early = steps.episode < 20
    report = rs.audit_run(steps.assign(checkpoint=np.where(is_early, *names)))
    assert [period.step for period in report.periods] == (named_steps or [is_early.sum(), len(steps)])


def test_lengths_that_are_not_logged_are_not_reported(steps):
    report = rs.audit_run(steps.groupby("episode")[["reward", "success"]].sum().assign(checkpoint=[1] * 20 + [2] * 20))
    assert {one.length for one in (*report.worst_pair, *report.periods)} == {None}
    assert "cut off" not in str(report)


def test_a_folder_of_monitor_files_is_merged_by_time(steps, tmp_path):
    totals = steps.groupby("episode").agg(r=("reward", "sum"), l=("step", "size"), is_success=("success", "max"))
    for env, started in enumerate([100, 50, 70]):
        own = totals[env::2] if env < 2 else totals[:0]
        header = f'#{{"t_start": {started}, "env_id": "Fly"}}\n'
        (tmp_path / f"{env}.monitor.csv").write_text(header + csv(own.assign(t=own.index + 100 - started)))
    assert answer(tmp_path) == answer(totals)


def vector_log(episodes, **world):
    """Log every row of a vector env, as a training loop does. The last column marks those that only reset."""
    envs = gym.vector.SyncVectorEnv([lambda: Walk(**world)] * 2)
    rng, (obs, _), rows = np.random.default_rng(0), envs.reset(seed=0), []
    number, was_over = np.zeros(2, int), np.zeros(2, bool)
    while number.min() < episodes:
        after, reward, terminated, truncated, _ = envs.step((rng.random(2) < number % 2).astype(int))
        columns = {"env": [0, 1], "episode": number.copy(), "obs_0": obs[:, 0], "reward": reward}
        columns |= {"success": terminated, "terminated": terminated, "truncated": truncated, "resets": was_over}
        rows.append(pd.DataFrame(columns))
        obs, was_over = after, terminated | truncated
        number += was_over
    return pd.concat(rows, ignore_index=True).query("episode < @episodes")


@pytest.mark.parametrize("world", [{"calm": 0.3, "cost": 0.05}, {"calm": 0.5, "limit": 12}])
def test_the_rows_in_which_a_vector_env_resets_are_not_steps(world):
    log = vector_log(20, **world)
    whole, skipped = log.drop(columns="resets"), log[~log.resets].drop(columns="resets")
    assert answer(whole) == answer(skipped)
    assert f"only reset there: {log.resets.sum()} rows" in " ".join(str(rs.audit_run(whole)).split())
    assert "only reset" not in str(rs.audit_run(skipped))


def test_the_last_step_of_each_episode_is_not_taken_for_a_clock(steps):
    totals = steps.groupby("episode").agg({"reward": "sum", "success": "max", "step": "max"}).reset_index()
    periods = [rs.audit_run(table).periods for table in (totals, totals.drop(columns="step"))]
    assert [period.task_return for period in periods[0]] == [period.task_return for period in periods[1]]


@pytest.mark.parametrize("names", [["0.5M", "1.25M", "1.5M", "2.0M"], ["v1.2", "v1.9", "v1.10", "v1.11"]])
def test_checkpoints_with_a_decimal_point_keep_the_tables_order(names, steps):
    numbered = steps.assign(checkpoint=steps.episode // 10)
    named = numbered.assign(checkpoint=np.array(names)[numbered.checkpoint])
    periods = [rs.audit_run(table).periods for table in (numbered, named)]
    assert [period.task_return for period in periods[0]] == [period.task_return for period in periods[1]]
