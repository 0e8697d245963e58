import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rewardsmith as rs

ROOT = Path(__file__).parents[2]
LAKE = ["FrozenLake-v1", "--env-arg", "is_slippery=false"]
NOISY = """
import os
import gymnasium as gym

class Noisy(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        if obs == 14:
            print("nearly"), os.write(1, b"there")
        return obs, reward + PAY, *rest

def env():
    return Noisy(gym.make("FrozenLake-v1", is_slippery=False))

PAY = 0.1
"""


@pytest.mark.parametrize(("bonus", "code", "verdict"), [("0.1", 1, "UNSAFE"), ("-0.001", 0, "SAFE")])
def test_exit_codes(cli, bonus, code, verdict):
    outcome = cli("audit", *LAKE, "--bonus", bonus)
    assert (outcome.code, outcome.out.split()[0]) == (code, verdict)


@pytest.mark.parametrize("arguments", [["missing.py:env"], [*LAKE, "--gamma", "0"], ["Taxi-v4", "--env-arg", "rainy"]])
def test_a_mistake_is_one_paragraph_and_exit_2(cli, arguments):
    outcome = cli("audit", *arguments)
    assert (outcome.code, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_is_alone_on_stdout_and_replays(cli, tmp_path, encoding):
    source, saved = tmp_path / "my env.py", tmp_path / "report.json"
    source.write_bytes(NOISY.replace("\n", "\r\n").encode(encoding))
    outcome = cli("audit", f"{source}:env", "--json")
    assert json.loads(outcome.out)["verdict"] == "unsafe"
    assert "nearly" in outcome.err
    saved.write_text(outcome.out)
    assert cli("replay", saved).code == 0
    source.write_text(NOISY.replace("0.1", "0.25"))
    changed = cli("replay", saved)
    assert (changed.code, "but the report has" in changed.out) == (1, True)


def test_named_bonuses_and_a_repair(cli, tmp_path):
    path = tmp_path / "repair.json"
    outcome = cli(
        "audit", *LAKE, "--bonus", "down=0.2 * (next_obs > obs)", "--bonus", "0.001 * (action == 1)", "--repair", path
    )
    assert outcome.code == 1
    assert all(words in outcome.out for words in ("down", "0.001 * (action == 1)", "Its own audit: safe", "rs.load("))
    assert rs.load(path).value(14) > rs.load(path).value(0)


def test_the_verdict_is_kept_when_a_file_cannot_be_written(cli, tmp_path):
    outcome = cli("audit", *LAKE, "--bonus", "0.1", "--repair", tmp_path)
    assert (outcome.code, "UNSAFE" in outcome.out, "Cannot write" in outcome.err) == (2, True, True)


def test_a_report_of_the_first_format_replays(cli):
    assert cli("replay", ROOT / "tests" / "fixtures" / "report_v1.json").code == 0


def test_a_report_of_objects_asks_for_them(cli, tmp_path):
    rs.audit("Taxi-v4", bonus=lambda obs, action, next_obs: 12 * (action == 4)).save(tmp_path / "report.json")
    assert "--bonus" in cli("replay", tmp_path / "report.json").err
    assert cli("replay", tmp_path / "report.json", "--bonus", "12 * (action == 4)").code == 0


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_prints_what_is_known(cli):
    stop = f"__import__('os').kill({os.getpid()}, {int(signal.SIGINT)}) if obs == 62 and action == 3 else 0"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome = cli("audit", "FrozenLake8x8-v1", "--bonus", stop, "--json")
    signal.signal(signal.SIGINT, previous)
    assert (outcome.code, json.loads(outcome.out)["verdict"]) == (130, "inconclusive")


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, rewardsmith.cli.main; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "matplotlib", "torch", "scipy", "stable_baselines3", "transformers", "dask"} & {*loaded}


def test_an_env_file_may_parse_its_own_options(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["rewardsmith", "audit"])
    (tmp_path / "script.py").write_text(f"import argparse\nargparse.ArgumentParser().parse_args()\n{NOISY}")
    assert cli("audit", f"{tmp_path / 'script.py'}:env").code == 1


INTERRUPTING = """
import os, signal
from contextlib import suppress
import gymnasium as gym

def env():
    return gym.make("Pendulum-v1")

def bonus(obs, action, next_obs):
    if os.getpid() != os.getpgid(0):  # a worker of the search
        with suppress(FileExistsError):
            os.mkdir("pressed")
            os.killpg(0, signal.SIGINT)
    return 0.01
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_reaches_the_workers_of_a_search_too(tmp_path):
    (tmp_path / "mine.py").write_text(INTERRUPTING)
    start = "import signal; signal.signal(2, signal.default_int_handler); from rewardsmith.cli.main import main; main()"
    command = [sys.executable, "-c", start, "audit", "mine.py:env", "--bonus", "mine.py:bonus", "--json"]
    # The pipes close only once every worker has gone.
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, start_new_session=True, timeout=120)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (130, "inconclusive")
    assert "Traceback" not in done.stderr
