"""Attributes that a constructor computes from others, such as CartPole's `total_mass`."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

Formula = Callable[[Any], Any]
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Constant, ast.Attribute, ast.Name, ast.Load)


def derived_attributes(owner: Any) -> list[tuple[str, Formula]]:
    """Return, in the constructor's order, each attribute that is still equal to its arithmetic on other attributes."""
    kinds: list[Any] = list(reversed(type(owner).__mro__))
    return [(name, formula) for kind in kinds for name, formula in _formulas(kind) if _holds(owner, name, formula)]


def _holds(owner: Any, name: str, formula: Formula) -> bool:
    try:
        value = getattr(owner, name)
        return np.asarray(value).dtype.kind in "iuf" and np.array_equal(value, formula(owner))
    except (AttributeError, NameError, TypeError, ValueError, ArithmeticError):
        return False


@cache
def _formulas(kind: type) -> list[tuple[str, Formula]]:
    kept: dict[str, str] = {}  # constructor arguments, and the attributes that store them
    formulas = []
    for name, value in _assignments(kind):
        if isinstance(value, ast.Name):
            kept.setdefault(value.id, name)
        elif all(isinstance(node, _ARITHMETIC) for node in ast.walk(value)):
            variables = [node for node in ast.walk(value) if isinstance(node, ast.Name) and node.id in {"self", *kept}]
            for node in variables:
                node.id = f"self.{kept[node.id]}" if node.id in kept else node.id
            if variables:
                module = inspect.unwrap(vars(kind)["__init__"]).__globals__
                formulas.append((name, eval(f"lambda self: {ast.unparse(value)}", module)))
    return formulas


def _assignments(kind: type) -> Iterator[tuple[str, ast.expr]]:
    """Yield the name and value of each unconditional `self.name = value` in a class's own constructor."""
    try:
        constructor: Any = ast.parse(textwrap.dedent(inspect.getsource(vars(kind)["__init__"]))).body[0]
    except (KeyError, TypeError, OSError, SyntaxError):  # it has none, or its source is not at hand
        return
    for statement in getattr(constructor, "body", ()):
        match statement:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], value):
                yield name, value
            case ast.AnnAssign(ast.Attribute(ast.Name("self"), name), _, value) if value:
                yield name, value
