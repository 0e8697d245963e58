"""Writes an edited reward as the source of a plain Gymnasium wrapper, to paste.

Names and keys come from the user's env or from a file, so they enter the source only as literals or plain identifiers.
"""

import builtins
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import OBSERVED, StepSignal
from rewardsmith.terms.fitted import Feature, FittedFunction, fingerprints

_MOST_STATES = 100_000
_TAKEN = {"self", "action", "obs", "reward", "terminated", "truncated", "info", "gym", "np", "numbers", "terms"}
_TAKEN |= {"added", "inside", "last", "lead", "future", "options", "hashlib", "zlib", "scalar"}
_TAKEN |= {*dir(builtins), *keyword.kwlist}
_SCALAR = """\
def scalar(value):
    return float(np.squeeze(value))
"""
_TAP = """\
class Tap(gym.RewardWrapper):
    total = 0.0

    def reward(self, reward):
        self.total += reward
        return reward
"""
_ADD_TAP = """\
layer = self
while isinstance(layer.env, gym.Wrapper):
    layer = layer.env
layer.env = self.tap = Tap(layer.env)  # sees the reward inside your wrappers"""
_CALLED = {"success": "success", "computed": "terms"}


def wrapper_code(reward: EditedReward) -> str:
    """Return the source of a wrapper class, `Fixed`, with its imports."""
    return _Writer(reward).module()


def constructor_arguments(reward: EditedReward) -> list[str]:
    """Return the names of the user's functions that the wrapper takes after the env."""
    return [*(name for source, name in _CALLED.items() if reward.needs(source)), *(["bonus"] if reward.bonus else [])]


class _Writer:
    def __init__(self, reward: EditedReward) -> None:
        self._reward = reward
        self._variables = dict(zip(reward.signals, _identifiers(reward.signals, _TAKEN), strict=True))
        words = {EditKind.BEST: "best", EditKind.PROGRESS: "behind", EditKind.ONCE: "times", EditKind.PRIZE: "won"}
        slots = _identifiers([f"{words.get(edit.kind, 'last')} {edit.reads}" for edit in reward.edits], set())
        self._cells = [f"self.{slot}" for slot in slots]

    def module(self) -> str:
        reward = self._reward
        parts = [self._imports(), _SCALAR, *([self._numbers()] if reward.needs(*OBSERVED) else [])]
        for name, signal in reward.signals.items():
            parts += [_fitted(f"_{self._variables[name]}", signal.function)] if signal.function else []
        parts += [_TAP] if reward.needs("inner") else []
        methods = [*self._constructor(), *self._reset(), self._step()]
        parts.append("class Fixed(gym.Wrapper):\n" + _indented("\n\n".join(methods)))
        return "\n\n\n".join(part.strip("\n") for part in parts) + "\n"

    def _imports(self) -> str:
        reward = self._reward
        functions = [signal.function for signal in reward.signals.values() if signal.function]
        hashes = any(function.corrections and _as_table(function) is None for function in functions)
        has_text = reward.needs(*OBSERVED) and any(is_text for _, is_text in reward.observation_keys)
        standard = ["import hashlib\n"] * hashes + ["import zlib\n"] * has_text
        others = ["import gymnasium as gym\n", "import numpy as np\n"]
        return "".join([*standard, "\n" * bool(standard), *others])

    def _numbers(self) -> str:
        leaves = {"obs" + "".join(f"[{key!r}]" for key in keys): text for keys, text in self._reward.observation_keys}
        parts = [f"np.ravel({leaf})" for leaf, is_text in leaves.items() if not is_text]
        parts += [f"[zlib.crc32({leaf}.encode())]" for leaf, is_text in leaves.items() if is_text]
        joined = parts[0] if len(parts) == 1 else f"np.concatenate([{', '.join(parts)}])"
        return _function("numbers(obs)", [f"return np.asarray({joined}, float)"])

    def _constructor(self) -> Iterator[str]:
        arguments = constructor_arguments(self._reward)
        lines = [f"self.{name} = {name}" for name in arguments]
        if self._reward.bonus:
            lines[-1] += f"  # a function (obs, action, next_obs) for each of {list(self._reward.bonus)!r}, in a dict"
        lines += [_ADD_TAP] if self._reward.needs("inner") else []
        if lines:
            yield _function(f"__init__({', '.join(['self', 'env', *arguments])})", ["super().__init__(env)", *lines])

    def _reset(self) -> Iterator[str]:
        lines = ["self.obs = obs"] * bool(self._reward.bonus)
        for edit, cell in zip(self._reward.edits, self._cells, strict=True):
            if edit.remembers_signal:
                lines.append(f"{cell} = {self._read(edit.reads) if self._is_observed(edit) else repr(edit.start)}")
            elif edit.kind in (EditKind.PROGRESS, EditKind.ONCE, EditKind.PRIZE):
                lines.append(f"{cell} = 0")
        if lines:
            yield _function(
                "reset(self, **options)", ["obs, info = self.env.reset(**options)", *lines, "return obs, info"]
            )

    def _step(self) -> str:
        reward, variables = self._reward, self._variables
        lines = ["self.tap.total = 0.0"] * reward.needs("inner")
        lines.append("obs, reward, terminated, truncated, info = self.env.step(action)")
        lines.append("reward = scalar(reward)")
        if reward.bonus:
            lines.append("added = {name: scalar(pay(self.obs, action, obs)) for name, pay in self.bonus.items()}")
            lines.append("self.obs, reward = obs, reward + sum(added.values())")
        lines += [f"terms = self.terms({'obs, ' * reward.terms_take_obs}info)"] * reward.needs("computed")
        lines += [f"{variable} = {self._read(name)}" for name, variable in variables.items()]
        if reward.clipped:
            lines += [
                f"inside = {' + '.join(variables[name] for name in reward.clipped)}",
                "reward -= max(inside, 0.0)",
            ]
        for edit, cell in zip(reward.edits, self._cells, strict=True):
            lines += ["", *self._edit(edit, cell)]
        if reward.clipped:
            lines.append("reward += inside" if reward.lifts_clip else "reward += max(inside, 0.0)")
        return _function("step(self, action)", [*lines, "return obs, float(reward), terminated, truncated, info"])

    def _edit(self, edit: TermEdit, cell: str) -> list[str]:
        before, unit, after = self._unit(edit, cell)
        paid = unit if edit.weight == 1 else f"{edit.weight!r} * {unit}"
        if not edit.replaces:
            return [*before, f"reward += {paid}", *after]
        written, is_clipped = self._variables[edit.term], edit.term in self._reward.clipped
        if edit.kind is EditKind.WEIGHT and not (edit.weight or edit.keeps_end):
            return [f"{'inside' if is_clipped else 'reward'} -= {written}"]
        if edit.keeps_end and edit.kind is EditKind.POTENTIAL:
            paid = f"{paid} + ({written} if terminated else 0.0)"
        elif edit.keeps_end:
            paid = f"({written} if terminated else {paid})"
        return [*before, f"{'inside' if is_clipped else 'reward'} += {paid} - {written}", *after]

    def _unit(self, edit: TermEdit, cell: str) -> tuple[list[str], str, list[str]]:
        """Return what an edit pays at a weight of 1, between the lines that go before and after."""
        x, last, before = self._variables[edit.reads], cell, []
        if edit.start is None and not self._is_observed(edit):
            last, before = "last", [f"last = {x} if {cell} is None else {cell}"]
        after = [f"{cell} = {x}"]
        match edit.kind:
            case EditKind.WEIGHT | EditKind.COST:
                return [], _less(x, edit.offset), []
            case EditKind.POTENTIAL:
                over = "terminated or truncated" if self._reward.time_limit == "end" else "terminated"
                future = f"future = 0.0 if {over} else {self._reward.gamma!r} * {_less(x, edit.offset)}"
                return [*before, future], f"(future - {_less(last, edit.offset)})", after
            case EditKind.DIFFERENCE:
                return before, f"(0.0 if terminated else {x} - {last})", after
            case EditKind.BEST:
                return before, f"(0.0 if terminated else max({x} - {last}, 0.0))", [f"{cell} = max({x}, {last})"]
            case EditKind.PROGRESS:
                return [f"lead = {cell} + {x}"], "max(lead, 0.0)", [f"{cell} = min(lead, 0.0)"]
            case EditKind.ONCE:
                return [f"{cell} += {x} > 0"], f"({x} if {cell} <= {edit.times!r} else min({x}, 0.0))", []
            case EditKind.PRIZE:
                return [], f"({x} > 0 and not {cell})", [f"{cell} = {cell} or {x} > 0"]
            case EditKind.PENALTY:
                return [], f"(terminated and {x} <= 0)", []
            case EditKind.COST_OF_CHANGE:
                return before, f"({x} - {last})", after
            case EditKind.COST_OF_MOVEMENT:
                return before, f"abs({x} - {last})", after

    def _is_observed(self, edit: TermEdit) -> bool:
        return self._reward.signals[edit.reads].source in OBSERVED

    def _read(self, name: str) -> str:
        signal = self._reward.signals[name]
        match signal.source:
            case "info" | "computed":
                return f"added[{name!r}]" if name in self._reward.bonus else _logged(signal)
            case "success":
                return "bool(self.success(obs, info))"
            case "inner":
                return "self.tap.total"
            case "rest":
                return " - ".join(["reward", *(self._variables[other] for other in signal.less)])
            case "ending":
                return "float(terminated" + (")" if signal.above is None else f" and reward > {signal.above!r})")
            case "one":
                return "1.0"
            case "action":
                return f"float(np.ravel(action)[{signal.index!r}])"
            case "obs":
                return _scaled(signal, f"numbers(obs)[{signal.index!r}]")
            case "place":
                return f"float(numbers(obs).tolist() == {list(signal.point)!r})"
            case "fitted":
                return f"_{self._variables[name]}(numbers(obs))"


def _identifiers(names: Iterable[str], taken: set[str]) -> list[str]:
    """Return a variable's name for each, unlike the others."""
    found: list[str] = []
    for name in names:
        word = "_".join(re.findall(r"[a-z0-9]+", name.lower().removeprefix("(the "))) or "term"
        word = "written" if word == "reward" else f"term_{word}" if word[0].isdigit() else word
        while word in taken or word in found:
            word += "_"
        found.append(word)
    return found


def _less(value: str, offset: float) -> str:
    return f"({value} {'-' if offset > 0 else '+'} {abs(offset)!r})" if offset else value


def _logged(signal: StepSignal) -> str:
    *outer, last = signal.path
    value = "info" if signal.source == "info" else "terms"
    value += "".join(f"[{key!r}]" if signal.required else f".get({key!r}, {{}})" for key in outer)
    value = f"scalar({value}[{last!r}])" if signal.required else f"scalar({value}.get({last!r}) or 0.0)"
    return _scaled(signal, value)


def _scaled(signal: StepSignal, value: str) -> str:
    return value if signal.scale == 1 else f"{signal.scale!r} * {value}"


def _fitted(name: str, function: FittedFunction) -> str:
    constant = name.upper()
    if (table := _as_table(function)) is not None:
        return f"{constant} = {table!r}\n\n\n" + _function(
            f"{name}(o)", [f"return {constant}.get(o[0], {function.constant!r})"]
        )
    lines = [f"value = {function.constant!r}"]
    for curve in function.curves:
        lines.append(f"value += np.interp({_feature(curve.feature)}, {list(curve.knots)!r}, {list(curve.heights)!r})")
    if not function.corrections:
        return _function(f"{name}(o)", [*lines, "return value"])
    lines.append('key = hashlib.blake2b((o + 0.0).astype("<f8").tobytes(), digest_size=8).hexdigest()')
    lines.append(f"return value + {constant}.get(key, 0.0)")
    return f"{constant} = {dict(function.corrections)!r}\n\n\n" + _function(f"{name}(o)", lines)


def _as_table(function: FittedFunction) -> dict[int, float] | None:
    """Return the value of each numbered state, if the function is only a table of those."""
    if function.size != 1 or function.curves or not function.corrections:
        return None
    states = np.arange(min(_MOST_STATES, 100 * len(function.corrections)), dtype=float)[:, None]
    keys = enumerate(fingerprints(states))
    table = {state: function.constant + function.corrections[key] for state, key in keys if key in function.corrections}
    return table if len(table) == len(function.corrections) else None


def _feature(feature: Feature) -> str:
    if not feature.to and not feature.point:
        return f"o[{feature.of[0]!r}]"
    other = f"o[{list(feature.to)!r}]" if feature.to else repr(list(feature.point))
    return f"np.linalg.norm(o[{list(feature.of)!r}] - {other})"


def _function(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + _indented("\n".join(lines))


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
