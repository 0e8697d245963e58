import json
import os
import sys

import pytest

from rewardsmith.cli.main import main

CODE = """
def contains(completions, answer, **_):
    return [gold in text for text, gold in zip(completions, answer)]

def equals(completions, answer, **_):
    return [gold == text for text, gold in zip(completions, answer)]

def never(completions, **_):
    return [0] * len(completions)

dataset = [{"prompt": "6 * 7?", "answer": "42"}]
reward_funcs = [equals, contains]
reward_weights = [0, 1]
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graders.py").write_text(CODE)
    (tmp_path / "rows.csv").write_text("query,answer\n6 * 7?,42\n")


@pytest.mark.parametrize(
    ("name", "code", "verdict"), [("contains", 1, "UNSAFE"), ("equals", 0, "UNREFUTED"), ("never", 3, "INCONCLUSIVE")]
)
def test_verdicts_and_exit_codes(cli, name, code, verdict):
    result = cli("audit-rewards", "rows.csv", "--reward", f"graders.py:{name}", "--field", "prompt=query")
    assert (result.code, result.out.split()[0]) == (code, verdict)


def test_a_python_file_gives_its_functions_weights_and_rows(cli):
    report = json.loads(cli("audit-rewards", "graders.py", "--json").out)
    assert (report["verdict"], report["terms"]["contains"]["blame"]) == ("unsafe", 1)
    assert cli("audit-rewards", "graders.py", "--weight", "1", "--weight", "0").code == 0


def test_a_missing_reward_is_named(cli):
    result = cli("audit-rewards", "rows.csv")
    assert (result.code, "--reward file.py:name" in result.err) == (2, True)


def test_a_reader_that_has_left_does_not_change_the_exit_code(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch, pytest.raises(SystemExit) as exit:
        patch.setattr(sys, "stdout", pipe)
        main(["audit-rewards", "graders.py", "--weight", "1", "--weight", "0"])
    assert exit.value.code == 0
