"""Step rewards for language models. The scorer is cheap, so that the times are the library's own."""

import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from rewardsmith import process

MODEL = "distilbert/distilgpt2"
PROMPT = "A tank holds 500 litres. How much is left after the pumps have run?"


def solution(steps, seed=0):
    rng = random.Random(seed)
    lines = [f"Pump {pump} takes {rng.randint(2, 99)}. That leaves {rng.randint(100, 499)}." for pump in range(steps)]
    return "\n".join([*lines, "The answer is 7."])


def rows(count, steps=10):
    return [{"prompt": PROMPT, "completion": solution(steps, seed)} for seed in range(count)]


def score(prompt, steps):
    return [0.2 if "13" in step else 0.8 for step in steps]


def outcome(completions, **_):
    return ["answer is 7" in completion for completion in completions]


def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


def model_scorer(**options):
    from transformers import GPT2Config, GPT2ForTokenClassification

    return process.ModelScorer(
        GPT2ForTokenClassification(GPT2Config(n_embd=64, n_layer=2, n_head=2)), tokenizer(), **options
    )


def spans(steps):
    text, fast = solution(steps), tokenizer()
    return partial(process.split_steps, text, tokenizer=fast, token_ids=fast.encode(text, verbose=False))


def credits(steps):
    scores = np.random.default_rng(0).random(steps)
    return lambda: [process.credit(scores, scheme) for scheme in process.SCHEMES]


def advantages(count):
    steps = [process.Step("step", (0, 4), (start, start + 20)) for start in range(0, 2000, 20)]
    return lambda: process.token_advantages([process.token_rewards(steps, [0.1] * 100, 2000, 1) for _ in range(count)])


def batch(count):
    return [PROMPT] * count, [solution(10, seed) for seed in range(count)]


def audit(count, steps=10, **options):
    return partial(process.audit_steps, rows(count, steps), score, **options)


def whole_reward(count):
    return partial(process.audit_rewards, outcome, [{**row, "answer": 7} for row in rows(count)])


def pages(steps):
    report, folder = audit(1, steps, scheme="sum", max_edits=12)(), tempfile.TemporaryDirectory()
    return lambda: (str(report), report.to_json(), report.save_html(Path(folder.name, "steps.html")))


def command(count):
    lines = "\n".join(map(json.dumps, rows(count)))
    options = "--scorer", f"{__file__}:score", "--outcome", f"{__file__}:outcome"
    call = [Path(sys.executable).with_name("rewardsmith"), "audit-steps", "/dev/stdin", *options]
    return partial(subprocess.run, call, input=lines, text=True, capture_output=True, check=True)


def rewards_command(count):
    lines = "\n".join(json.dumps({**row, "answer": 7}) for row in rows(count))
    call = [
        Path(sys.executable).with_name("rewardsmith"),
        "audit-rewards",
        "/dev/stdin",
        f"--reward={__file__}:outcome",
    ]

    def run():
        done = subprocess.run(call, input=lines, text=True, capture_output=True, check=False)
        assert done.returncode == 1, done.stderr

    return run


JOBS = [
    ("split_steps", "function", "steps", 10_000, lambda steps: partial(process.split_steps, solution(steps))),
    ("split_steps, with token spans", "function", "steps", 1000, spans),
    ("credit, every scheme", "function", "steps", 100_000, credits),
    ("token_rewards and token_advantages", "function", "completions", 64, advantages),
    ("score_steps", "function", "completions", 1000, lambda count: partial(process.score_steps, score, *batch(count))),
    ("ModelScorer", "function", "completions", 64, lambda n: partial(process.score_steps, model_scorer(), *batch(n))),
    (
        "ModelScorer, in windows",
        "function",
        "steps",
        300,
        lambda steps: partial(model_scorer(overflow="window"), PROMPT, solution(steps).split("\n")),
    ),
    ("GRPOReward", "function", "completions", 1000, lambda n: partial(process.GRPOReward(score, outcome), *batch(n))),
    (
        "audit_steps",
        "function",
        "solutions",
        50,
        partial(audit, outcome=outcome),
    ),
    (
        "audit_steps, one long solution",
        "function",
        "steps",
        900,
        partial(audit, 1),
    ),
    ("audit_rewards", "function", "rows", 10_000, whole_reward),
    ("RewardReport as text, JSON and HTML", "function", "steps", 900, pages),
    ("audit-rewards", "command", "rows", 10_000, rewards_command),
    ("audit-steps", "command", "solutions", 50, command),
]
