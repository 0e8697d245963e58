"""How much of the task a reward may give up before that counts as an exploit."""

DEFAULT_TOLERANCE = 0.2  # of what is at stake: a smaller loss is a trade-off
WORTH_A_NOTE = 0.3  # of the tolerance: a smaller trade-off is not mentioned
