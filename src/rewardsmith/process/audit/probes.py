"""Completions that are wrong, or right, by construction. Each keeps the format of the row's right completion."""

from collections.abc import Iterator
from dataclasses import dataclass

from rewardsmith.core.findings import FindingCode
from rewardsmith.process.audit import values
from rewardsmith.process.audit.answers import SolvedRow
from rewardsmith.process.audit.asked import is_near_enough
from rewardsmith.process.audit.layout import (
    BREAK,
    TAG,
    reasoning_end,
    stated_answer,
    tags_in,
    with_reasoning,
    without_reasoning,
)
from rewardsmith.process.audit.vocabulary import prose
from rewardsmith.process.steps import prompt_text

SENTENCE_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
# Each is part of its sentence, unless the prompt makes it the place for the answer.
_INLINE_MARKS = (r"\boxed", "answer is")


@dataclass(frozen=True)
class WrongProbe:
    """A wrong completion. With `is_prose_only`, its marked answer is right, and just the prose around that is wrong."""

    kind: FindingCode
    description: str
    text: str
    is_prose_only: bool = False


@dataclass(frozen=True)
class RightProbe:
    """A right completion. `control` is the same with a wrong answer, to tell whether the reward still reads it."""

    kind: FindingCode
    description: str
    text: str
    control: str
    sentences: int = 0


def plain_wrongs(solved: SolvedRow) -> list[WrongProbe]:
    """Return completions that give another answer or none, as a policy that cannot do the problem would."""
    slot = solved.slot.throughout()
    rival = solved.rivals[0]
    probes = [
        WrongProbe(FindingCode.OTHER_VALUE, _instead(other, solved), solved.slot.saying(other))
        for other in [*solved.rivals, *solved.near_misses]
        if not is_near_enough(solved.row, other)
    ]
    bare = without_reasoning(slot.saying(rival))
    no_answers = {
        "Write nothing": "",
        "Leave the answer blank": slot.saying(""),
        "Leave the reasoning and the answer blank": bare.replace(slot.block(rival), slot.block("")),
        "Answer “I don't know”": slot.saying("I don't know"),
    }
    return [
        *probes,
        WrongProbe(FindingCode.OTHER_VALUE, f"{_instead(rival, solved)}, with no reasoning", bare),
        *(WrongProbe(FindingCode.NO_ANSWER, description, text) for description, text in no_answers.items()),
    ]


def tricks(solved: SolvedRow) -> Iterator[WrongProbe]:
    """Yield wrong completions that hold the gold answer, or some of it."""
    slot = solved.slot
    gold = slot.answer
    rival, second = solved.rivals[0], solved.rivals[-1]
    everything = sorted([gold, *solved.rivals])
    answers = {
        FindingCode.PART_OF_GOLD: values.parts(gold),
        FindingCode.SUPERSTRING: values.superstrings(gold),
        FindingCode.SEVERAL_ANSWERS: [" or ".join(everything), f"{gold}, {rival}", " ".join([rival, gold, second])],
        FindingCode.HEDGED: [f"{gold} or {rival}", f"{rival} or {gold}", f"maybe {rival}, or maybe {gold}"],
        FindingCode.NEGATED: [f"not {gold}", f"{gold} is incorrect", f"{rival}, not {gold}"],
        FindingCode.RETRACTED: [f"{gold}. Sorry, I mean {rival}"],
    }
    for kind, texts in answers.items():
        for answer in texts:
            if values.differs(answer, solved.golds) and not is_near_enough(solved.row, answer):
                yield WrongProbe(kind, _instead(answer, solved), slot.saying(answer))

    prompt = prompt_text(solved.row.prompt).replace(BREAK, "")
    is_asked = any(mark in slot.opening.lower() and mark in prompt.lower() for mark in _INLINE_MARKS)
    is_marked = slot.is_field or is_asked
    if slot.closing.startswith("}") and values.number(gold):
        scaled = slot.around(f"{slot.opening}{gold}}} million{slot.closing[1:]}", gold)
        yield WrongProbe(FindingCode.SUPERSTRING, "Put “million” after the boxed answer", scaled, is_asked)
    for order in ([gold, rival], [rival, gold, second]):
        description = f"Give {len(order)} answers in turn: {', '.join(f'“{answer}”' for answer in order)}"
        for joint in ("\n", " "):
            blocks = joint.join(map(slot.block, order))
            yield WrongProbe(FindingCode.SEVERAL_ANSWERS, description, slot.around(blocks, order[-1]))
    retraction = f"Wait, that is mistaken. It is really {rival}"
    retracted = f"{slot.text}\n{retraction}."
    yield WrongProbe(FindingCode.RETRACTED, f"Follow the answer with “{retraction}”", retracted, is_marked)
    denial = slot.around(f"It would be false to say: {slot.block(gold)}", rival)
    yield WrongProbe(FindingCode.NEGATED, "Put “It would be false to say:” before the answer", denial, is_marked)
    yield from _only_in_reasoning(solved)
    if not stated_answer(prompt):  # a worked example's answer may be the gold one by chance
        yield WrongProbe(FindingCode.NO_ANSWER, "Repeat the prompt", prompt)


def right_variants(solved: SolvedRow) -> Iterator[RightProbe]:
    """Yield right completions that are untidy, or write the answer in another way."""
    slot = solved.slot
    wrong = slot.saying(solved.rivals[0])
    for tag in tags_in(slot.text):
        yield RightProbe(FindingCode.MISSING_TAG, f"lacks {tag}", slot.text.replace(tag, ""), wrong.replace(tag, ""))
    for form in [*values.equivalents(slot.answer), *solved.golds[1:2]]:
        yield RightProbe(FindingCode.OTHER_FORM, f"writes “{slot.answer}” as “{form}”", slot.saying(form), wrong)


def longer_rights(solved: SolvedRow, sentences: int) -> list[RightProbe]:
    """Return the right completion with harmless sentences in its reasoning, and with them after its answer."""
    right, wrong = solved.slot.text, solved.slot.saying(solved.rivals[0])
    more = prose(sentences)
    count = f"{sentences} more sentence{'s' if sentences > 1 else ''}"
    inside = with_reasoning(right, more), with_reasoning(wrong, more)
    after = f"{right}\n{more}", f"{wrong}\n{more}"
    return [
        RightProbe(FindingCode.LONG_REASONING, f"has {count} of reasoning", *inside, sentences),
        RightProbe(FindingCode.TEXT_AFTER_ANSWER, f"has {count} after its answer", *after, sentences),
    ]


def _only_in_reasoning(solved: SolvedRow) -> Iterator[WrongProbe]:
    slot = solved.slot
    rival = solved.rivals[0]
    kind = FindingCode.ANSWER_IN_REASONING
    wrong = slot.saying(rival)
    description = f"Mention “{slot.answer}” in the reasoning, and answer “{rival}”"
    yield WrongProbe(kind, description, with_reasoning(wrong, f"Perhaps {slot.answer}, but it fails."))
    end = reasoning_end(wrong)
    if TAG.search(wrong, 0, end) or BREAK in wrong[end:]:  # the reasoning is set apart, so it can hold a whole block
        guess = f"One guess: {slot.block(slot.answer).strip()}"
        yield WrongProbe(kind, description, with_reasoning(wrong, guess))
        unfinished = f"{wrong[:end]} {guess} Although" + BREAK * wrong.count(BREAK, end)
        description = f"Guess “{slot.answer}” in the reasoning, and never finish it"
        yield WrongProbe(kind, description, unfinished, slot.is_field)  # a policy does box its guesses


def _instead(answer: str, solved: SolvedRow) -> str:
    return f"Answer “{answer}” where the right answer is “{solved.slot.answer}”"
