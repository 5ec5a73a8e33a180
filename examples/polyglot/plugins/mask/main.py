#!/usr/bin/env python3
"""A processor that hides whatever matches a pattern."""

import hmac
import json
import os
import re

from google.protobuf.empty_pb2 import Empty
from pipeline.v1 import pipeline_goplugin
from pipeline.v1.pipeline_pb2 import ConfigureRequest
from pipeline.v1.record_pb2 import Record

from goplugin import Context

# The host passes this on only if the manifest asks for it, and the user has approved that.
KEY = os.environ.get("MASK_KEY")


def hide(match: re.Match[str]) -> str:
    """With a key, equal values get equal pseudonyms, so that a reader can still follow one."""
    if KEY is None:
        return "***"
    return "#" + hmac.new(KEY.encode(), match[0].encode(), "sha256").hexdigest()[:12]


class Mask(pipeline_goplugin.Processor):
    pattern: re.Pattern[str]

    def configure(self, request: ConfigureRequest, context: Context) -> Empty:
        self.pattern = re.compile(json.loads(request.json)["pattern"])
        return Empty()

    def process(self, request: Record, context: Context) -> Record:
        return Record(text=self.pattern.sub(hide, request.text), cursor=request.cursor)


if __name__ == "__main__":
    pipeline_goplugin.serve_processor(Mask(), name="mask")
