"""Runs the examples in the README and the manual, each page in one namespace and an empty folder.

A `python` block is run, or saved if it has `title="file"`. In a `console` block, each `$ rewardsmith ...` line is
run. A block that follows `<!-- not run: reason -->` is skipped.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\s*)?^```(\w+)(?: title=\"([^\"]+)\")?\n(.*?)^```", re.M | re.S)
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
            for line in re.findall(r"^\$ rewardsmith (.*)", text.replace("\\\n", " "), re.M):
                command, _, saved = line.partition(" > ") if re.search(r" > \S+\.\w+$", line) else (line, "", "")
                outcome = cli(*shlex.split(command, comments=True))
                assert outcome.code in (0, 1), outcome.err
                if saved:
                    Path(saved).write_text(outcome.out, encoding="utf-8")
