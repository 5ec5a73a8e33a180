#!/usr/bin/env python3
"""The benchmark's plugin on goplugin's Python runtime, with default options."""

from collections.abc import Iterator

from bench.v1 import bench_goplugin
from bench.v1.bench_pb2 import Data, Size

import goplugin


class Bench(bench_goplugin.Bench):
    def echo(self, request: Data, context: goplugin.Context) -> Data:
        return request

    def stream(self, request: Size, context: goplugin.Context) -> Iterator[Data]:
        chunk = Data(data=bytes(32 << 10))
        for _ in range(request.size):
            yield chunk


bench_goplugin.serve_bench(Bench())
