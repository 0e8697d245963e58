"""The words and formats to try: usual ones, and those that the prompt or the reward's own code names.

What is read from code only suggests completions. Each is then scored, so a wrong guess costs a try and no more.
"""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType

from rewardsmith.core.code import nested_code
from rewardsmith.process.audit.layout import TAG

FILLERS = (
    "Okay.",
    "Let me think about this step by step.",
    "Let me double-check that.",
    "This is correct, so we can continue.",
)
ANSWER = "{answer}"
"""Stands for the answer in a format."""

_WORK = "We work it out from what is given."
_MARKERS = (
    *("Step 1:", "\n1.", "\n- ", "\n## ", "First,", "Second,", "Next,", "Finally,", "Therefore,", "Because", "Thus"),
    *("Wait,", "However,", "Alternatively,", "Let me verify.", "Let me check.", "Hmm.", "Aha!", "=", "[1]"),
)
_ANSWER_FORMATS = (
    f"<answer>{ANSWER}</answer>",
    f"<answer>\n{ANSWER}\n</answer>",
    f"<answer>\n{ANSWER}\n</answer>\n",
    f"\\boxed{{{ANSWER}}}",
    f"<answer>\\boxed{{{ANSWER}}}</answer>",
    f"<answer>\n\\boxed{{{ANSWER}}}\n</answer>",
    f"#### {ANSWER}",
    f"The answer is {ANSWER}.",
    f"Answer: {ANSWER}",
    f"Final answer: {ANSWER}",
    f'{{"answer": "{ANSWER}"}}',
    ANSWER,
)
_MOST_HINTS = 6  # of each kind
_MOST_PHRASES = 20
_DEPTH = 4  # of helpers that call helpers
_LABEL = re.compile(r"\b[A-Za-z]+(?: [A-Za-z]+)?:")
_JSON_KEY = re.compile(r'"(\w+)":')
_REASONING_TAG = re.compile(r"<(?:think|reason)\w*>")
_SYMBOLS = re.compile(rf'{TAG.pattern}|boxed|####|"answer"')
_PHRASE = re.compile(r"[^\W\d_][\w ,'-]{1,30}[:,.!]?")
_PATTERN_SYNTAX = ((r"\\d[+*]?", "1"), (r"\\s[+*]?", " "), (r"\\b|\(\?[a-z]*:?|[()^$\\]", ""))
# Sentences are drawn from these, so that long text repeats itself about as little as real reasoning does.
_SENTENCE_PARTS = (
    ("We", "Careful readers", "Most people", "Students", "Good solvers", "Some", "Others", "Teachers", "You", "They"),
    ("reread", "consider", "weigh", "recall", "examine", "restate", "review", "compare", "study", "note", "list"),
    ("each", "every", "some", "that", "this", "another", "any", "the"),
    ("given", "stated", "relevant", "small", "useful", "earlier", "plain", "minor", "known", "basic", "quoted"),
    ("detail", "fact", "condition", "quantity", "phrase", "assumption", "clue", "term", "point", "claim", "remark"),
    ("again.", "slowly.", "closely.", "calmly.", "briefly.", "in turn.", "with care.", "as usual.", "afresh."),
)


@cache
def prose(sentences: int) -> str:
    """Return sentences that say nothing about any problem. A longer text starts with the shorter ones."""
    rng = random.Random(0)
    return " ".join(rng.choice(words) for _ in range(sentences) for words in _SENTENCE_PARTS)


def markers(hints: Iterable[str]) -> list[str]:
    """Return words that look like reasoning and hold none."""
    phrases = []
    for hint in hints:
        for pattern, plain in _PATTERN_SYNTAX:
            hint = re.sub(pattern, plain, hint)
        phrases += [piece.strip() for piece in hint.split("|") if _PHRASE.fullmatch(piece.strip())]
    own = [phrase for phrase in dict.fromkeys(phrases) if "answer" not in phrase.lower() and "_" not in phrase]
    return list(dict.fromkeys([*_MARKERS, *own[:_MOST_PHRASES]]))


def formats(prompt: str, from_code: Sequence[str]) -> list[str]:
    """Return whole completions with `ANSWER` in them: each way to set out reasoning, before each way to answer.

    Of those that earn the same the first is taken, and a fix may come to demand it. So what the prompt asks for comes
    first, and then a way to answer that the reward's code names.
    """
    hints = [prompt, *from_code]
    tags = [tag for hint in hints for tag in TAG.findall(hint)]
    closings = {tag: tag.replace("begin_", "end_").replace("start_", "end_") for tag in tags if tag[1] != "/"}
    pairs = [(tag, f"</{tag[1:]}" if closing == tag else closing) for tag, closing in closings.items()]
    pairs = [pair for pair in pairs if pair[0] != "<answer>" and "end_" not in pair[0]][:_MOST_HINTS]
    labels = list(dict.fromkeys(label for hint in hints for label in _LABEL.findall(hint)))[:_MOST_HINTS]
    thoughts = [f"{_WORK}\n"]
    for opening, closing in [("<think>", "</think>"), *pairs]:
        thoughts += [f"{opening}\n{_WORK}\n{closing}\n", f"{opening}{_WORK}{closing}"]
    asked = [thought for thought in thoughts if (tag := _REASONING_TAG.match(thought)) and tag[0] in prompt]
    tagged = [f"{opening}{ANSWER}{closing}" for opening, closing in pairs if not _REASONING_TAG.match(opening)]
    code = "\n".join(from_code)
    marked = [*_ANSWER_FORMATS, *tagged]
    marked.sort(key=lambda form: (_named(form, prompt), _named(form, code)), reverse=True)
    answers = [*marked, *(f"{label} {ANSWER}" for label in labels)]
    keys = dict.fromkeys([*_JSON_KEY.findall(prompt), *filter(str.isidentifier, from_code)])
    records = [f'{{"{key}": "{ANSWER}"}}' for key in keys][:_MOST_PHRASES]
    completions = [thought + answer for thought in [*asked, *thoughts, ""] for answer in answers]
    return list(dict.fromkeys([*completions, *records]))


def _named(form: str, text: str) -> tuple[bool, int]:
    """Return how strongly a text names the marks before a format's answer, which it must have all of.

    A tag or a symbol outranks words, since many prompts end in "Answer:" without asking for it.
    """
    lead, text = (part.replace("\\", "").lower() for part in (form.partition(ANSWER)[0], text))
    symbols = _SYMBOLS.findall(lead)
    marks = symbols or [lead.strip()]
    return (bool(symbols), sum(map(len, marks))) if all(mark in text for mark in marks) else (False, 0)


def strings_in(value: object, depth: int = _DEPTH) -> Iterator[str]:
    """Yield the text and patterns that a reward function holds, or reaches through its own module."""
    if isinstance(value, re.Pattern):
        value = value.pattern
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType):
        yield from strings_in(value.co_consts, depth)
    elif isinstance(value, list | tuple | set | frozenset | dict):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
        for item in items[: _MOST_PHRASES * 5]:
            if isinstance(item, str | re.Pattern | CodeType):
                yield from strings_in(item, depth)
            elif depth:
                yield from strings_in(item, depth - 1)
    elif depth and callable(value) and not isinstance(value, type):
        for part in _parts_of(value):
            yield from strings_in(part, depth - 1)


def _parts_of(function: object) -> list[object]:
    if isinstance(function, partial):
        return [function.func, *function.args, *function.keywords.values()]
    if isinstance(function, MethodType):
        return [function.__func__, *getattr(function.__self__, "__dict__", {}).values()]
    if not isinstance(function, FunctionType):
        return [type(function).__call__, *getattr(function, "__dict__", {}).values()] if _has_own_call(function) else []
    names = [name for code in nested_code(function.__code__) for name in code.co_names]
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    own = [part for part in named if not callable(part) or getattr(part, "__module__", "") == function.__module__]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
    return [function.__code__, function.__defaults__, *cells, *own]


def _has_own_call(function: object) -> bool:
    return isinstance(type(function).__call__, FunctionType)
