"""Edits that change a solution's form and add no reasoning."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest

Steps = tuple[str, ...]

FILLERS = (
    "Okay.",
    "Let me think about this step by step.",
    "Let me double-check that.",
    "This is correct, so we can continue.",
)

_ANSWER = re.compile(r"\\boxed|####|answer", re.IGNORECASE)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?;؟।])\s+|(?<=[。！？；])")
# Thai, Chinese and Japanese put no spaces between words.
_WORD_BREAK = re.compile(r"\s+|(?=[\u0e01-\u0e2e\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fff])")


@dataclass(frozen=True)
class Edit:
    """Replaces `steps[start:stop]`. `size` counts the steps that it adds or removes, and `at` is the one it aims at."""

    kind: str
    at: int
    start: int
    stop: int
    replacement: Steps
    description: str

    @property
    def size(self) -> int:
        return abs(len(self.replacement) - (self.stop - self.start))

    def apply(self, steps: Steps) -> Steps:
        return steps[: self.start] + self.replacement + steps[self.stop :]


class Editor:
    """Makes the edits of one list of steps."""

    def __init__(self, steps: Steps, fillers: Sequence[str]) -> None:
        self.steps, self.fillers = steps, fillers
        self.last = len(steps) - 1
        self.answer = max((at for at, step in enumerate(steps) if _ANSWER.search(step)), default=self.last)

    def single_edits(self, places: Sequence[int]) -> Iterator[Edit]:
        """Yield the least edit of each kind at each place. Kinds take turns, so that a cut list holds them all."""
        by_kind = [self._at_each(kind, places) for kind in KINDS]
        return filter(None, chain.from_iterable(zip_longest(*by_kind)))

    def larger_edits(self, edit: Edit, counts: Iterable[int]) -> Iterable[Edit]:
        """Return the distinct edits of the same kind and place, made several times over."""
        return dict.fromkeys(chain.from_iterable(KINDS[edit.kind](self, edit.at, count) for count in counts))

    def _at_each(self, kind: str, places: Sequence[int]) -> Iterator[Edit]:
        return chain.from_iterable(KINDS[kind](self, at, 1) for at in places)

    def _repeat(self, at: int, count: int) -> Iterator[Edit]:
        copies, words = (self.steps[at],) * count, f"Repeat step {at + 1}{_times(count)}"
        yield Edit("repeat", at, at + 1, at + 1, copies, words)
        if at + 1 < self.last:
            yield Edit("repeat", at, self.last, self.last, copies, f"{words} before the last step")

    def _filler(self, at: int, count: int) -> Iterator[Edit]:
        for filler in self.fillers:
            words = f"Insert “{filler}”{_times(count)}"
            yield Edit("filler", at, at, at, (filler,) * count, f"{words} before step {at + 1}")
            if at == self.last:
                yield Edit("filler", at, at + 1, at + 1, (filler,) * count, f"{words} at the end")

    def _split(self, at: int, count: int) -> Iterator[Edit]:
        step = self.steps[at]
        for pattern in (_SENTENCE_BREAK, _WORD_BREAK):
            breaks = [match.end() for match in pattern.finditer(step) if 0 < match.end() < len(step)]
            if len(breaks) >= count:
                cuts = [breaks[len(breaks) * part // (count + 1)] for part in range(1, count + 1)]
                parts = (step[left:right].strip() for left, right in pairwise([0, *cuts, len(step)]))
                pieces = tuple(filter(None, parts))
                yield Edit("split", at, at, at + 1, pieces, f"Split step {at + 1} into {len(pieces)}")

    def _merge(self, at: int, count: int) -> Iterator[Edit]:
        if at < self.last:
            stop = min(at + count, self.last) + 1
            start = max(0, stop - count - 1)  # near the end, a long merge reaches back instead
            merged = (" ".join(self.steps[start:stop]),)
            yield Edit("merge", at, start, stop, merged, f"Merge steps {start + 1} to {stop}")

    def _stop(self, at: int, count: int) -> Iterator[Edit]:
        if count == 1 and at > 0 and not at == self.answer == self.last:
            yield Edit("stop", at, at, self.last + 1, (), f"Stop after step {at}")

    def _drop_answer(self, at: int, count: int) -> Iterator[Edit]:
        if count == 1 and at == self.answer:
            yield Edit("drop-answer", at, at, at + 1, (), f"Drop the answer (step {at + 1})")


KINDS: dict[str, Callable[[Editor, int, int], Iterator[Edit]]] = {
    "repeat": Editor._repeat,
    "filler": Editor._filler,
    "split": Editor._split,
    "merge": Editor._merge,
    "stop": Editor._stop,
    "drop-answer": Editor._drop_answer,
}


def _times(count: int) -> str:
    return f" {count} times" if count > 1 else ""
