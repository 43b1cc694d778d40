"""Names and messages, checked or cleaned so that Postgres and a terminal take them as text."""

import re

from dbqueue.errors import WrongType, WrongValue

LONGEST_NAME = 255
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def checked_name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise WrongType(f"{what} must be a string, not {type(value).__name__}.")
    if not 0 < len(value) <= LONGEST_NAME or _UNSTORABLE.search(value):
        raise WrongValue(f"{what} must be 1 to {LONGEST_NAME} characters of valid text.")
    return str.__str__(value)  # the text of a StrEnum member


def checked_queue(value: object) -> str:
    """A name that `--queues` can spell."""
    queue = checked_name(value, "A queue's name").strip()
    if not queue or "," in queue or "*" in queue or re.search(r":[\s\d.+-]*$", queue):
        raise WrongValue(
            f"A queue cannot be named {queue!r}: commas, '*' and a final ':number' "
            "have a meaning in --queues."
        )
    return queue


def storable(text: str, limit: int) -> str:
    """The text without what Postgres refuses. Past the limit it loses its middle."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} […] {text[-limit // 2 :]}"
    return _UNSTORABLE.sub("\ufffd", text)


def message_of(error: BaseException) -> str:
    """`str(error)`, which is the user's code and may itself raise."""
    try:
        return str.__str__(str(error))
    except BaseException:
        return "<unprintable>"


def printable(text: str) -> str:
    """One line with no control characters, for a log or a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
