#!/usr/bin/env python3
"""A plugin that computes for a few milliseconds in each call, and so can use only one core."""

from bench.v1 import bench_goplugin
from bench.v1.bench_pb2 import Data

import goplugin


class Bench(bench_goplugin.Bench):
    def echo(self, request: Data, context: goplugin.Context) -> Data:
        sum(number * number for number in range(50_000))
        return request


bench_goplugin.serve_bench(Bench())
