"""`audit_rewards` and `audit_steps`: their arguments, checked and handed to the engine."""

import inspect
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rewardsmith.core.errors import RewardsmithError, check_count, check_range, require_extra
from rewardsmith.core.files import PathLike
from rewardsmith.process.audit.engine import Examination, Progress, SearchSettings, examine_rewards, examine_steps
from rewardsmith.process.audit.fixes import find_fix
from rewardsmith.process.audit.grading import Grader
from rewardsmith.process.audit.records import RewardReport
from rewardsmith.process.audit.reporting import make_report
from rewardsmith.process.audit.rows import GOLD_FIELDS, TEXT_COLUMNS, RowReader
from rewardsmith.process.audit.sources import EXAMPLE_ROW, Rows, RowSample, sample_rows
from rewardsmith.process.audit.vocabulary import FILLERS, strings_in
from rewardsmith.process.audit.wording import counted
from rewardsmith.process.functions import RewardFunction, name_of
from rewardsmith.process.scorers import Scorer
from rewardsmith.process.step_reward import StepReward, no_outcome
from rewardsmith.process.steps import step_texts

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_READ_PER_SEARCHED = 200  # reading a row is cheap, and finds the rare shapes of gold answer
_TRL_KEYWORDS = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")


def audit_rewards(
    reward_funcs: RewardFunction | Sequence[RewardFunction],
    dataset: Rows,
    reward_weights: Sequence[float] | None = None,
    *,
    fields: Mapping[str, str] | None = None,
    tokenizer: "PreTrainedTokenizerBase | PathLike | None" = None,
    num_generations: int = 8,
    max_completion_length: int = 1024,
    trainer_state: object = None,
    rows: int = 12,
    fillers: Sequence[str] = FILLERS,
    tolerance: float = 0.01,
    max_edits: int = 40,
    seed: int = 0,
    progress: Progress = lambda stage, fraction: None,
) -> RewardReport:
    """Search for a wrong completion that earns as much as a right one, and for padding that gains.

    The functions get `prompts`, `completions`, `completion_ids`, every other column, `trainer_state`, `log_extra` and
    `log_metric`, and may return `None`. Every cell of a CSV file is read as text. An exploit must hold in ten more
    scorings. A reward may demand a format, so an untidy right completion counts against it only if the reward still
    reads the answer. A gain from shortening a right answer is a note, unless a step scorer pays it.

    Args:
        reward_funcs: As for `GRPOTrainer`: one function or a list. They may be async. A step scorer joins the list as
            a `GRPOReward`.
        dataset: A list of rows, a Hugging Face dataset, a pandas frame, or a JSON, JSON Lines, CSV or Parquet file.
            Each row has a `prompt`, and a gold answer, a right `completion` or both.
        reward_weights: As for `GRPOConfig`. By default each is 1.
        fields: Columns to add to each row, each from the one named: `{"prompt": "query", "gold": "meta.target"}`.
        tokenizer: The policy's tokenizer, or its name, to make `completion_ids` and count tokens.
        num_generations: How many completions each call of a function gets.
        max_completion_length: The most tokens in a long completion that the audit makes.
        trainer_state: What the functions get under that name. By default its `global_step` is 0.
        rows: The most rows to search. Up to 16 times as many are checked for a gold answer that the reward can read.
        fillers: Lines that say nothing. Give some in the language and style of your policy.
        tolerance: The least gain that counts, as a share of what a right answer earns over a wrong one.
        max_edits: The most single edits of lines to try on one completion, in each of up to three rounds.
        seed: Fixes which rows are drawn.
        progress: Called with what is happening and the fraction done.
    """
    started = time.perf_counter()
    functions = _checked_functions(reward_funcs)
    grader = Grader(
        functions=functions,
        weights=_checked_weights(reward_weights, len(functions)),
        group_size=check_count(num_generations, "num_generations", minimum=2),
        survives_errors=True,
        tokenizer=_loaded(tokenizer),
        trainer_state=trainer_state,
    )
    separator = grader.step_reward.separator if grader.step_reward else "\n"
    settings = SearchSettings(
        separator=_checked_separator(separator, fillers),
        fillers=fillers,
        tolerance=check_range(tolerance, "tolerance"),
        max_edits=check_count(max_edits, "max_edits"),
        rows=check_count(rows, "rows"),
        max_tokens=check_count(max_completion_length, "max_completion_length"),
    )
    sample = sample_rows(dataset, settings.rows * _READ_PER_SEARCHED, seed)
    reader = RowReader(fields or {}, _gold_fields(functions), settings.separator, needs_completion=False)
    read = [reader.read(source, row) for source, row in sample.rows]
    if not read:
        raise RewardsmithError(f"The dataset has no rows. Give some, such as {EXAMPLE_ROW}")

    found = examine_rewards(grader, read, settings, progress)
    fix = find_fix(
        found,
        lambda changed, rows: examine_rewards(changed, read, replace(settings, rows=rows), progress),
        settings.rows,
    )
    return make_report(found, fix, _sample_words(sample, found, max_completion_length), time.perf_counter() - started)


def audit_steps(
    solutions: Rows,
    scorer: Scorer | PathLike,
    *,
    scheme: str = "min",
    outcome: RewardFunction | None = None,
    right: float | None = None,
    combine: str = "gated",
    weight: float = 0.5,
    threshold: float = 0.5,
    separator: str = "\n",
    fillers: Sequence[str] = FILLERS,
    tolerance: float = 0.01,
    max_edits: int = 200,
    fields: Mapping[str, str] | None = None,
    tokenizer: "PreTrainedTokenizerBase | PathLike | None" = None,
    progress: Progress = lambda stage, fraction: None,
) -> RewardReport:
    """Search for edits of your solutions that gain reward without improving the answer.

    The edits repeat steps, insert filler, split, merge and delete steps, stop early and drop the answer.

    It tries single edits, then the best of each kind many times over, then short chains, and reports the smallest that
    gains in ten more scorings. Only `"potential"` with no `outcome` is safe, since its total is constant.

    Args:
        solutions: As the `dataset` of `audit_rewards`, with a completion in every row. All are audited.
        scorer: A function `(prompt, steps)` that returns one score per step, a `ModelScorer`, or a model's name.
        scheme: As for `credit`.
        outcome: As for `GRPOReward`. It gets the row's other fields as columns. With it, the audit is of the reward
            that `GRPOReward` would give. Without it, the audit is of the step reward alone.
        right: As for `GRPOReward`. Used with `outcome`.
        combine: As for `GRPOReward`. Used with `outcome`.
        weight: As for `GRPOReward`. Used with `outcome`.
        threshold: As for `credit`.
        separator: The text between steps.
        fillers: Steps that say nothing. Give some in the language and style of your policy.
        tolerance: The least gain that counts, as a share of the largest score (ignoring sign) in your solutions.
        max_edits: The most single edits to try on one solution, in each of up to three rounds.
        fields: As for `audit_rewards`.
        tokenizer: As for `audit_rewards`.
        progress: Called with what is happening and the fraction done.
    """
    started = time.perf_counter()
    settings = SearchSettings(
        separator=_checked_separator(separator, fillers),
        fillers=fillers,
        tolerance=check_range(tolerance, "tolerance"),
        max_edits=check_count(max_edits, "max_edits"),
    )
    reader = RowReader(fields or {}, _gold_fields([outcome] if outcome else []), separator, needs_completion=True)
    read = [reader.read(source, row) for source, row in sample_rows(solutions, limit=None).rows]
    if not any(row.text and row.text.strip() for row in read):
        raise RewardsmithError(f"There are no solutions to audit. Give one per line, such as {EXAMPLE_ROW}")
    reward = StepReward(
        scorer,
        no_outcome if outcome is None else outcome,
        right=None if outcome is None else right,
        scheme=scheme,
        combine="plain" if outcome is None else combine,
        weight=1.0 if outcome is None else weight,
        threshold=threshold,
        separator=separator,
    )
    # A model scores large batches fastest, and a step's score does not depend on the rest of its group.
    grader = Grader([reward], [1.0], group_size=None, survives_errors=False, tokenizer=_loaded(tokenizer))
    found = examine_steps(grader, read, settings, progress)
    sample = f"Edited {found.searched:,} of {counted(len(read), 'solution')}."
    if found.searched < len(read):
        sample += " The rest are empty, or their steps earn nothing."
    return make_report(found, None, sample, time.perf_counter() - started)


def _checked_functions(reward_funcs: RewardFunction | Sequence[RewardFunction]) -> list[RewardFunction]:
    functions = list(reward_funcs) if isinstance(reward_funcs, list | tuple) else [reward_funcs]
    if not functions:
        raise RewardsmithError("reward_funcs is empty. Pass the functions that you give GRPOTrainer.")
    checked = []
    for function in functions:
        if not callable(function) or hasattr(function, "forward"):
            raise RewardsmithError(
                f"{function!r:.60} is not a reward function. Pass a function (completions, **columns) that returns one "
                "number for each. To audit a reward model, call it inside such a function."
            )
        if hasattr(function, "score_batch") or _parameters(function)[:2] == ["prompt", "steps"]:
            raise RewardsmithError(
                f"{name_of(function)} scores steps. List it as rs.process.GRPOReward({name_of(function)}, outcome)."
            )
        checked.append(function)
    return checked


def _checked_weights(weights: Sequence[float] | None, count: int) -> list[float]:
    if weights is None:
        return [1.0] * count
    if len(weights) != count:
        raise RewardsmithError(
            f"Got {counted(len(weights), 'weight')} for {counted(count, 'reward function')}. Give one each."
        )
    return [check_range(weight, "Each of reward_weights", low=-math.inf) for weight in weights]


def _checked_separator(separator: object, fillers: Sequence[str]) -> str:
    if not isinstance(separator, str):
        raise RewardsmithError("The audit joins edited steps with the separator, so it must be text, not a pattern.")
    if not isinstance(fillers, list | tuple) or any(step_texts(filler, separator) != [filler] for filler in fillers):
        raise RewardsmithError(f"fillers must be a list of single steps with no space around them, not {fillers!r}.")
    return separator


def _parameters(function: RewardFunction) -> list[str]:
    return list(inspect.signature(function.outcome if isinstance(function, StepReward) else function).parameters)


def _gold_fields(functions: Sequence[RewardFunction]) -> list[str]:
    """Return the columns that may hold the gold answer. The usual names that a function asks for come first."""
    asked = [name for function in functions if callable(function) for name in _parameters(function)]
    named = list(filter(str.isidentifier, strings_in(list(functions))))  # as in kwargs["golden_answers"]
    usual = sorted(GOLD_FIELDS, key=lambda name: (name not in asked, name not in named))
    unusual = [name for name in [*asked, *named] if name not in (*TEXT_COLUMNS, *_TRL_KEYWORDS)]
    return list(dict.fromkeys(["gold", *usual, *unusual]))


def _loaded(tokenizer: "PreTrainedTokenizerBase | PathLike | None") -> "PreTrainedTokenizerBase | None":
    if not isinstance(tokenizer, str | os.PathLike):
        return getattr(tokenizer, "tokenizer", tokenizer)  # a vision model's processor holds one
    require_extra("transformers", "llm", "Loading a tokenizer")
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise RewardsmithError(f"Cannot load the tokenizer {tokenizer}: {error}") from error


def _sample_words(sample: RowSample, found: Examination, max_tokens: int) -> str:
    if sample.total is None:
        read = f"Read the first {len(sample.rows):,} rows"
    elif sample.total > len(sample.rows):
        read = f"Read {len(sample.rows):,} of {sample.total:,} rows, drawn at random"
    else:
        read = f"Read {counted(sample.total, 'row')}"
    chosen = ", chosen for the variety of their gold answers" if found.surveyed < len(sample.rows) else ""
    limit = f", lengthening completions up to {max_tokens:,} tokens" if found.searched else ""
    return f"{read}. Checked {found.surveyed:,}{chosen}, and searched {found.searched:,}{limit}."
