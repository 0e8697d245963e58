"""`rewardsmith compare`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardsmith.cli import options
from rewardsmith.cli.exits import INTERRUPTED, MISTAKE, print_report, prints_to_stderr
from rewardsmith.core.errors import RewardsmithError, check_count

_ENVS = (
    "NAME=ENV for each reward, baseline first. Or one ENV, to audit it and compare it with its task, repair and fix."
)
_LEARNERS = "q, sarsa, soft_q, dyna_q, dyna_q_plus, monte_carlo, ppo, dqn, sac, or file.py:function."


def command(
    envs: Annotated[list[str], typer.Argument(metavar="[NAME=]ENV...", help=_ENVS)],
    task: options.Task = None,
    success: options.Success = None,
    bonus: options.Bonuses = None,
    env_arg: options.EnvArguments = None,
    task_arg: options.TaskArguments = None,
    learner: Annotated[str, typer.Option(metavar="NAME", help=_LEARNERS)] = "q",
    option: options.LearnerOptions = None,
    gamma: options.Gamma = 0.99,
    steps: Annotated[float, typer.Option(metavar="N", help="Each run's budget of env steps.")] = 100_000,
    seeds: Annotated[int, typer.Option(help="How many runs of each reward.")] = 10,
    evaluations: Annotated[int, typer.Option(help="How many scores before the final one.")] = 20,
    episodes: Annotated[int, typer.Option(help="How many episodes in a score.")] = 10,
    evaluation_steps: Annotated[int | None, typer.Option(help="The most steps in a scored episode.")] = None,
    discounted: Annotated[bool, typer.Option("--discounted", help="Discount the scores by gamma.")] = False,
    threshold: Annotated[float | None, typer.Option(help="The score that counts as having learned the task.")] = None,
    jobs: Annotated[int, typer.Option(help="How many worker processes, or -1 for one on each core.")] = 1,
    cluster: options.Cluster = None,
    output: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Save each run here, and resume.")] = None,
    as_json: options.Json = False,
    html: options.Html = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every score as CSV.")] = None,
) -> None:
    """Train on several rewards, over seeds, and score each on the task.

    An ENV is a registered id, file.py:name or module:name. Exits 0, or 2 for a mistake in the call or a failed run.
    """
    from rewardsmith.compare.api import ComparisonInterrupted, compare
    from rewardsmith.gymtools.sources import load_object

    settings = options.keyword_arguments(option)
    gamma = settings.pop("gamma", gamma)
    env_kwargs, task_kwargs = options.keyword_arguments(env_arg), options.keyword_arguments(task_arg)
    with prints_to_stderr(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ of \d+ runs failed")  # the table lists them
        trained_by = load_object(learner) if ":" in learner else learner
        if len(envs) == 1 and "=" not in envs[0]:
            task_env = None
            variants = _audited(
                envs[0],
                task=task,
                success=success,
                bonus=options.bonus_argument(bonus),
                gamma=gamma,
                time_limit=settings.get("time_limit", "bootstrap"),
                env_kwargs=env_kwargs,
                task_kwargs=task_kwargs,
            )
        elif bonus:
            raise RewardsmithError("--bonus goes with one ENV and no NAME=, which is then audited and fixed.")
        else:
            variants, task_env = _named(envs, task, success, env_kwargs, task_kwargs)
        try:
            result = compare(
                variants,
                task=task_env,
                learner=trained_by,
                options=settings,
                gamma=gamma,
                steps=check_count(steps, "steps"),  # read as a float, so that 1e6 is one
                seeds=seeds,
                evaluations=evaluations,
                episodes=episodes,
                evaluation_steps=evaluation_steps,
                discounted=discounted,
                threshold=threshold,
                jobs=jobs,
                cluster=cluster,
                output=output,
            )
            code = MISTAKE if result.failures else 0
        except ComparisonInterrupted as stop:
            result, code = stop.result, INTERRUPTED
    print_report(result, as_json)
    if csv:
        result.save_csv(csv)
    if html:
        result.save_html(html)
    raise typer.Exit(code)


def _audited(env: str, **options: Any) -> Any:
    from rewardsmith.audit.api import audit
    from rewardsmith.report.terminal import progress_bar

    with progress_bar() as progress:
        report = audit(env, **options, progress=progress)
    typer.echo(f"The reward audits as {report.verdict}. The task is {report.task}.", err=True)
    return report


def _named(
    envs: list[str], task: str | None, success: str | None, env_kwargs: dict[str, Any], task_kwargs: dict[str, Any]
) -> tuple[dict[str, Any], Any]:
    """Return the variants and the task. An env with no `NAME=` is its own name."""
    from rewardsmith.audit.task.resolve import resolve_task
    from rewardsmith.gymtools.sources import env_factory

    pairs = [text.split("=", 1) for text in envs]
    variants = {pair[0]: env_factory(pair[-1], env_kwargs) for pair in pairs}
    if len(variants) < len(envs):
        raise RewardsmithError("Two variants have the same name. Give each its own: NAME=ENV.")
    if (task is None) == (success is None):
        raise RewardsmithError("Name the task on which every run is scored, with one of --task ENV and --success KEY.")
    if task is not None:
        return variants, env_factory(task, env_kwargs | task_kwargs)
    named = resolve_task(pairs[0][-1], success=success, env_kwargs=env_kwargs, task_kwargs=task_kwargs)
    return variants, named.spec.task_env
