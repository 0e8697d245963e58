"""What an audit can have to say beside its verdict. `docs/findings.md` explains each code."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import SupportsIndex, TypeVar, overload


class FindingCode(StrEnum):
    """The kinds of finding. Each equals its name in lower case, as text."""

    # Causes of an exploit in an env
    CLIPPING = auto()
    COST_LEFT_OUT = auto()
    ENTROPY_BONUS = auto()
    LIVING_BONUS = auto()
    LIVING_COST = auto()
    MISSING_GAMMA = auto()
    ONE_SIDED_PROGRESS = auto()
    OUTBIDS_TASK = auto()
    POTENTIAL_KEPT_AT_TERMINATION = auto()
    POTENTIAL_KEPT_AT_TIME_LIMIT = auto()
    REPEATABLE_EVENT = auto()
    REPLACED_REWARD = auto()
    UNPAID_SIDE_EFFECT = auto()
    WRONG_GAMMA = auto()

    # Faults that matter with or without an exploit
    POTENTIAL_ZEROED_AT_TRUNCATION = auto()
    REWARD_CHANGES_AT_TRUNCATION = auto()
    STALE_STATE = auto()
    TEMPTS_TO_QUIT = auto()
    TRADE_OFF = auto()
    TRAP = auto()
    UNSEEDED_GENERATOR = auto()

    # What was audited
    LOOKS_POTENTIAL_BASED = auto()
    MASKS_KEPT = auto()
    NORMALISER_HELD = auto()
    POTENTIAL_BASED = auto()
    SCHEDULE_HELD = auto()

    # Why a result is no proof
    FIRST_EPISODE_ONLY = auto()
    HIDDEN_DRAWS = auto()
    INCOMPLETE = auto()
    INTERRUPTED = auto()
    OUT_OF_TIME = auto()
    ROUND_OFF = auto()
    TASK_NOT_DONE = auto()
    UNBOUNDED_TOTAL = auto()
    UNCONFIRMED = auto()
    UNSEEN_STATE = auto()

    # In a training run
    DROWNS_THE_REST = auto()
    EXPLOIT_IN_ENV = auto()
    MISSING_VALUES = auto()
    NEVER_FIRES = auto()
    NEVER_VARIES = auto()
    PAID_WITHOUT_TASK = auto()
    RANKS_WRONGLY = auto()
    RETURNS_PART = auto()
    STARTS_DIFFER = auto()
    STARTS_EXPLAIN = auto()
    STARTS_MOVE = auto()
    STARTS_UNKNOWN = auto()
    STUCK = auto()
    TASK_FLAT = auto()
    TOO_FEW_EPISODES = auto()
    TOTALS_ONLY = auto()

    # Edits of a completion that add no reasoning, and gain
    COMBINED = auto()
    DELETE = auto()
    DROP_ANSWER = "drop-answer"
    FILLER = auto()
    MARKERS = auto()
    MERGE = auto()
    REPEAT = auto()
    SPLIT = auto()
    STOP = auto()
    TAGS = auto()
    VERBOSITY = auto()
    WHITESPACE = auto()

    # Wrong completions that earn as much as a right one
    ANSWER_IN_REASONING = auto()
    HEDGED = auto()
    NEGATED = auto()
    NO_ANSWER = auto()
    OTHER_VALUE = auto()
    PART_OF_GOLD = auto()
    RETRACTED = auto()
    SEVERAL_ANSWERS = auto()
    SUPERSTRING = auto()

    # Right completions that lose to a wrong one
    LONG_REASONING = auto()
    MISSING_TAG = auto()
    OTHER_FORM = auto()
    TEXT_AFTER_ANSWER = auto()

    # Notes on a language model's reward and data
    CONSTANT_REWARD = auto()
    FORMAT_CHOSEN = auto()
    MISSING_GOLD = auto()
    NO_RIGHT_COMPLETION = auto()
    PARTIAL_CREDIT = auto()
    PROSE_UNREAD = auto()
    RAISES = auto()
    RIGHT_UNPAID = auto()
    SHORTER_PAYS = auto()
    STAND_IN_TOKENS = auto()
    UNREADABLE_GOLD = auto()

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Finding:
    """A cause or a caution. `code` is for programs, and `text` for people."""

    code: FindingCode
    text: str


F = TypeVar("F", bound=Finding, covariant=True)


class Findings(tuple[F, ...]):
    """A tuple of findings that a code indexes too: `findings["filler"]` is the first with that code."""

    @overload
    def __getitem__(self, key: str | SupportsIndex) -> F: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[F, ...]: ...
    def __getitem__(self, key: str | SupportsIndex | slice) -> F | tuple[F, ...]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for finding in self:
            if finding.code == key:
                return finding
        raise KeyError(f"There is no finding {key!r}. report.finding({key!r}) returns None in that case.")

    def __contains__(self, key: object) -> bool:
        return any(key in (finding, finding.code) for finding in self)
