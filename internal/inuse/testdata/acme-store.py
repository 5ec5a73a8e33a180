#!/usr/bin/env python3
from greet.v1 import greet_goplugin
from greet.v1.greet_pb2 import GreetResponse


class Greeter(greet_goplugin.Greeter):
    def greet(self, request, context):
        # The request names a pipe, with which the test holds the call up.
        with open(request.name) as pipe:
            pipe.read()
        import late

        return GreetResponse(greeting=late.GREETING)


greet_goplugin.serve_greeter(Greeter())
