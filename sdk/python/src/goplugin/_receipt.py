"""Tells the host which handles to close if a response never reaches its caller."""

import re
from collections.abc import Collection

from goplugin._endpoint import Endpoint
from goplugin._errors import Code, StatusError
from goplugin._files import Writer
from goplugin._peer import Opened
from goplugin._scope import Scope, current, marked

KEY = "goplugin-receipt"

_GIVEN_UP = frozenset({Code.FAILED_PRECONDITION, Code.CANCELLED, Code.DEADLINE_EXCEEDED})


def sign(
    endpoint: Endpoint, scope: Scope, metadata: tuple[tuple[str, str | bytes], ...], numbers: Collection[int]
) -> None:
    """Lists handles on the call's receipt, if it has one. It raises a StatusError if the host has given up."""
    link, receipt = endpoint.link, re.fullmatch(r"(\d{1,20}) (\d{1,20})", marked(metadata, KEY) or "")
    # A receipt with another owner is another call's, whose metadata the host has passed on.
    if not numbers or receipt is None or int(receipt[1]) != link.require_hello().handle_owner:
        return
    token = current.set(scope)
    try:
        lines = "".join(f"{endpoint.shared.owner} {number}\n" for number in numbers)
        Writer(Opened(link, int(receipt[2]), scope)).write(lines.encode())
    except StatusError as error:
        # After any other failure the host is still waiting, and the response is worth more than its receipt.
        if error.code in _GIVEN_UP:
            raise
    finally:
        current.reset(token)
