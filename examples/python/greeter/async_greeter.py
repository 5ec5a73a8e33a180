#!/usr/bin/env python3
"""A greeter with an async handler, which asks its host what to say."""

from greet.v1 import greet_goplugin
from greet.v1.greet_pb2 import GreetRequest, GreetResponse
from secrets_goplugin import AsyncSecretsClient
from secrets_pb2 import GetRequest

from goplugin import Context


class Greeter(greet_goplugin.AsyncGreeter):
    async def greet(self, request: GreetRequest, context: Context) -> GreetResponse:
        word = await AsyncSecretsClient(context.host).get(GetRequest(name="password"), timeout=10)
        return GreetResponse(greeting=f"Hello, {request.name}! The password is {word.value}.")


greet_goplugin.serve_greeter(Greeter())
