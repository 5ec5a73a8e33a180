#!/usr/bin/env python3
from greet.v1 import greet_goplugin
from greet.v1.greet_pb2 import GreetRequest, GreetResponse

from goplugin import Context


class Greeter(greet_goplugin.Greeter):
    def greet(self, request: GreetRequest, context: Context) -> GreetResponse:
        return GreetResponse(greeting=f"Hello from Python, {request.name}!")


greet_goplugin.serve_greeter(Greeter())
