"""The options that say what to audit and how, for each command that begins with an audit."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from rewardsmith.cli import options

AuditArguments = dict[str, Any]
"""Keyword arguments for `rs.audit`."""


def _audit_arguments(
    task: options.Task = None,
    success: options.Success = None,
    task_terms: options.TaskTerms = None,
    score: options.Score = None,
    terms: options.Terms = None,
    bonus: options.Bonuses = None,
    gamma: options.Gamma = 0.99,
    time_limit: options.TimeLimit = "bootstrap",
    beta: options.Beta = None,
    honest: options.Honest = None,
    tolerance: options.Tolerance = None,
    steps: options.Steps = None,
    masks: options.Masks = True,
    env_arg: options.EnvArguments = None,
    task_arg: options.TaskArguments = None,
    seed: options.Seed = 0,
    max_states: Annotated[int, typer.Option(help="How many states to list before searching instead.")] = 2_000_000,
) -> AuditArguments:
    return {
        "task": task,
        "success": success,
        "task_terms": options.names_argument(task_terms),
        "score": score,
        "terms": options.terms_argument(terms),
        "bonus": options.bonus_argument(bonus),
        "gamma": gamma,
        "time_limit": time_limit,
        "beta": beta,
        "honest": honest,
        "tolerance": tolerance,
        "steps": steps,
        "masks": masks,
        "env_kwargs": options.keyword_arguments(env_arg),
        "task_kwargs": options.keyword_arguments(task_arg),
        "seed": seed,
        "max_states": max_states,
    }


def with_audit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options in place of its second parameter, which gets them as `AuditArguments`."""
    shared = inspect.signature(_audit_arguments).parameters
    env, arguments, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        chosen = {name: given.pop(name) for name in shared}
        command(**given, **{arguments.name: _audit_arguments(**chosen)})

    parameters = [env, *shared.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
