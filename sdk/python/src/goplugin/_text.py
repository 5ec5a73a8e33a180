"""Keeps text from outside from ending a line, moving a terminal's cursor or running in a shell."""

import re
import traceback

# These are the control characters but for the tab, the line separators, and the bidi controls.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_FRAME = re.compile(r'[ |]+File "')


def line(text: str) -> str:
    """Escapes whatever could end a line, move a terminal's cursor or reorder the text around it."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shell_word(word: str) -> str:
    """Quotes one argument of a command that a message suggests."""
    import shlex

    return shlex.quote(line(word))


def traceback_lines(report: traceback.TracebackException) -> list[str]:
    """Returns a traceback in which each exception's message is one line."""
    lines: list[str] = []
    for part in report.format():
        text = part.strip("\n")
        lines += text.split("\n") if _FRAME.match(text) else [text]
    return [line(text) for text in lines]
