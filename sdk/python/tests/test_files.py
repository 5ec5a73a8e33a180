import asyncio
import io
import threading
from types import SimpleNamespace

import pytest

from goplugin import AsyncReader, Code, StatusError, _loop
from goplugin._files import Reader
from goplugin._scope import Scope
from goplugin.wire.v1.wire_pb2 import HandleResponse


def opened(data, on_read=lambda: None):
    source = io.BytesIO(data)

    def call(method, request, scope):
        chunk = source.read(request.size)
        on_read()
        return HandleResponse(data=chunk, eof=not chunk)

    return SimpleNamespace(call=call, scope=Scope, link=SimpleNamespace(chunk_size=lambda: 1 << 18))


def reader_of(data):
    return AsyncReader(opened(data))


def test_lines_that_have_arrived_cost_no_trip_to_a_thread(monkeypatch):
    trips, submit = [], _loop._submit
    monkeypatch.setattr(_loop, "_submit", lambda *args: trips.append(args) or submit(*args))

    async def lines():
        return [line async for line in reader_of(b"line\n" * 1000)]

    assert asyncio.run(lines()) == [b"line\n"] * 1000
    assert len(trips) == 2  # One fetches the data, and the other finds the end.


def test_lines_and_reads_can_be_mixed():
    long = b"x" * 200_000 + b"\n"

    async def parts():
        file = reader_of(b"ab" + long + b"cd\nrest")
        reads = (file.read(0), file.read(2), file.readline(), file.read(1), file.readline(), file.read(), file.read(1))
        return [await read for read in reads]

    assert asyncio.run(parts()) == [b"", b"ab", long, b"c", b"d\n", b"rest", b""]


def test_a_timeout_around_a_read_loses_no_bytes():
    arrive = threading.Event()

    async def parts():
        file = AsyncReader(opened(b"abcdef", arrive.wait))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(file.read(4), 0.001)
        arrive.set()
        return [await file.read(1), await file.read()]

    assert asyncio.run(parts()) == [b"a", b"bcdef"]


def test_no_read_goes_on_after_a_gap():
    failures = [StatusError(Code.CANCELLED, "cut short")]

    def fail_once():
        if failures:
            raise failures.pop()

    file = Reader(opened(bytes(1 << 20), fail_once))
    for _ in range(2):
        with pytest.raises(StatusError, match="cut short"):
            file.read(1)
