"""Runs the examples in the README and the manual, each page in one namespace and an empty folder.

A `python` block is run, or saved if it has `title="file"`. In a `console` block, each `$ rewardsmith ...` line is
run, and must exit 0 unless it has a verdict. An audit's verdict is the first word of its comment, or of the output
shown under it. Each line shown, other than `...`, must be printed. A block that follows `<!-- not run: reason -->` is
skipped.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\s*)?^```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ rewardsmith (.*)\n((?:(?!\$ ).*\n)*)", re.M)
LINE = re.compile(r"(.*?)(?: > (\S+\.\w+))?(?: +# (.*))?")
EXITS = {"safe": 0, "unrefuted": 0, "unsafe": 1, "inconclusive": 3}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block[1:] for block in blocks if not block[0] and (block[2] or block[1] in ("python", "console"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, cli):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, title, text in examples(page):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, str(page), "exec"), namespace)
        else:
            for line, shown in COMMAND.findall(text.replace("\\\n", " ")):
                run_command(cli, line, shown)


def run_command(cli, line, shown):
    command, saved, comment = LINE.fullmatch(line).groups()
    arguments = shlex.split(command)
    outcome = cli(*arguments)
    if saved:
        Path(saved).write_text(outcome.out, encoding="utf-8")
    said = re.match(rf"\s*({'|'.join(EXITS)})\b", comment or shown, re.I)
    assert said or not arguments[0].startswith("audit"), f"Say which verdict this gives: {line}"
    verdict = said and said[1].lower()
    assert outcome.code == EXITS.get(verdict, 0), outcome.err or outcome.out
    for expected in shown.splitlines():
        assert expected == "..." or " ".join(expected.split()) in " ".join(outcome.out.split()), outcome.out
    if verdict:
        assert verdict == (
            json.loads(outcome.out)["verdict"] if "--json" in arguments else outcome.out.split()[0].lower()
        )
