import asyncio
import io
from types import SimpleNamespace

from goplugin import AsyncReader, _loop
from goplugin._scope import Scope
from goplugin.wire.v1.wire_pb2 import HandleResponse


def reader_of(data):
    source = io.BytesIO(data)

    def call(method, request, scope):
        chunk = source.read(request.size)
        return HandleResponse(data=chunk, eof=not chunk)

    return AsyncReader(SimpleNamespace(call=call, scope=Scope, link=SimpleNamespace(chunk_size=lambda: 1 << 18)))


def test_lines_that_have_arrived_cost_no_trip_to_a_thread(monkeypatch):
    trips, offload = [], _loop.offload
    monkeypatch.setattr(_loop, "offload", lambda *args: trips.append(args) or offload(*args))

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
