import asyncio
import gzip
import io
import os
import sys
import threading

import pytest

from goplugin import StatusError
from goplugin._client import _Responses
from goplugin._delivery import Delivery
from goplugin._handler import BlockingInbox, Requests
from goplugin._ledger import Ledger
from goplugin._metadata import checked_pair
from goplugin._scope import Handling, Scope
from goplugin._table import Parcel, Table
from goplugin._values import Shared
from goplugin.v1.handles_pb2 import ReaderHandle


def test_a_lost_response_closes_only_what_the_host_has_in_no_other_way():
    table = Table()
    files = {name: io.BytesIO() for name in ("seen", "used", "lent", "lost")}
    seen, used, lent, lost = (
        ReaderHandle(owner=table.owner, id=table.add(Shared(reader=file), None)) for file in files.values()
    )
    table.lend(lent)
    for place, handle in enumerate([seen, used, lent, lost]):
        table.give(handle, Parcel("1", place))
    table.use(used.id)
    table.abandon("2", 0)
    table.abandon("1", 1)
    assert [name for name, file in files.items() if file.closed] == ["lost"]


def test_nesting_and_sharing_end_with_the_handler():
    table, handling = Table(), Handling("chain")
    background = Scope(handling=handling).detached().handling
    assert background.chain() == "chain"
    table.end_loans(handling)
    assert background.chain() is None
    with pytest.raises(RuntimeError, match="keep=True"):
        table.add(Shared(reader=io.BytesIO()), handling)


def test_only_the_latest_abandoned_calls_are_remembered():
    ledger = Ledger()
    for call in range(1025):
        ledger.abandon(str(call))
    ledger.enter("0", Scope())
    with pytest.raises(StatusError):
        ledger.enter("1", Scope())


def test_a_stream_that_lies_unread_is_abandoned_with_its_scope():
    scope, told = Scope(), []
    delivery = Delivery(scope, lambda number, received: told.append(received))
    with delivery.under_way():
        delivery.count()
        scope.cancel()
        assert told == [1]
        with pytest.raises(StatusError):
            delivery.count()
    assert told == [1]


@pytest.mark.parametrize("descriptor", [0, 1, 2])
def test_a_standard_stream_is_never_closed(descriptor):
    with open(descriptor, "rb", closefd=False) as file:
        Shared(reader=file).close(Scope())
        assert not file.closed


def test_a_wrapper_around_a_standard_stream_is_closed(capfdbinary):
    Shared(writer=gzip.GzipFile(fileobj=sys.__stdout__.buffer, mode="wb")).close(Scope())
    sys.__stdout__.flush()
    assert gzip.decompress(capfdbinary.readouterr().out) == b""


def test_a_reader_that_gives_too_much_loses_nothing():
    class Generous(io.BytesIO):
        def read(self, size):
            return super().read()

    shared = Shared(reader=Generous(b"abcde"))
    assert [shared.read(2, Scope()) for _ in range(4)] == [b"ab", b"cd", b"e", b""]


def test_a_write_that_would_block_does_not_pass_for_done():
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    with open(source, "rb"), open(sink, "wb", buffering=0) as file:
        while file.write(bytes(1 << 16)):
            pass
        assert Shared(writer=file).write(b"more", Scope()) == 0


def test_a_number_does_not_become_zero_bytes():
    with pytest.raises(TypeError, match="must be bytes"):
        checked_pair("key-bin", 5)


def test_a_timeout_while_waiting_for_a_request_loses_none():
    arrive = threading.Event()

    def source():
        arrive.wait()
        yield from ("first", "second")

    async def receive():
        parts = source()
        requests = Requests(BlockingInbox(lambda: next(parts, None), Scope()), str)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(requests), 0.001)
        arrive.set()
        return [request async for request in requests]

    assert asyncio.run(receive()) == ["first", "second"]


def test_a_stream_of_responses_that_a_timeout_has_cancelled_does_not_end_cleanly():
    async def source():
        yield await asyncio.Event().wait()

    async def receive():
        responses = _Responses(source())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(responses), 0.01)
        with pytest.raises(StatusError, match="cancelled"):
            await anext(responses)

    asyncio.run(receive())
