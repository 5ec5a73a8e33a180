#!/usr/bin/env python3
"""What one would write without goplugin: each line of JSON on stdin gets a line on stdout."""

import json
import sys
from collections.abc import Callable

METHODS: dict[str, Callable[[object], object]] = {"echo": lambda params: params}

for line in sys.stdin:
    request = json.loads(line)
    handler = METHODS.get(request["method"])
    if handler is None:
        response = {"id": request["id"], "error": f"there is no method {request['method']}"}
    else:
        response = {"id": request["id"], "result": handler(request["params"])}
    sys.stdout.write(json.dumps(response) + "\n")
    sys.stdout.flush()
