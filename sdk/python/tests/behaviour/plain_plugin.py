"""The behaviour suite's plugin, with plain handlers."""

import contextlib
import logging

import common
from behaviour.v1 import behaviour_goplugin as v1
from behaviour.v1.behaviour_pb2 import Result, Transcript
from behaviour.v2 import behaviour_goplugin as v2
from google.protobuf.wrappers_pb2 import StringValue

import goplugin


def take(step, context):
    match step.WhichOneof("action"):
        case "hang":
            context.wait_cancelled()
            context.raise_if_cancelled()
        case "await_draining":
            context.wait_draining()
        case "meet":
            v1.StageClient(context.host).meet(StringValue(value=step.meet))
        case "meet_stubbornly":
            with context.detached():
                v1.StageClient(context.host).meet(StringValue(value=step.meet_stubbornly))
        case "lend_and_share_reader":
            result, request = common.lent_reader(step, context)
            with contextlib.suppress(goplugin.StatusError):
                v1.ActorClient(context.host).unary(request)
            yield result
        case "call_back":
            with common.callee(step.call_back, context) as peer:
                answer, streams = common.call_back(v1.ActorClient(peer), step.call_back)
                for result in answer if streams else answer.results:
                    yield result
                    if step.call_back.break_at:
                        v1.StageClient(context.host).meet(StringValue(value=step.call_back.break_at))
                        break
        case "share_service":
            yield Result(service=context.share_service(v1.bind_actor(ClosingActor())))
        case "read":
            with context.open_reader(step.read.handle) as reader:
                data = reader.read()
            yield Result(data=data)
        case "write":
            with context.open_writer(step.write.handle) as writer:
                writer.write(step.write.data)
        case _:
            yield from common.take(step, context)


def run(script, context):
    try:
        for step in script.steps:
            try:
                yield from take(step, context)
            except goplugin.StatusError as error:
                if not step.recover:
                    raise
                yield common.failure_of(error)
    finally:
        if script.farewell:
            logging.info(script.farewell)


class Actor(v1.Actor):
    def unary(self, request, context):
        return Transcript(results=list(run(request, context)))

    timed = unary

    def server_stream(self, request, context):
        yield from run(request, context)

    def client_stream(self, requests, context):
        return Transcript(results=list(self.bidi_stream(requests, context)))

    def bidi_stream(self, requests, context):
        for script in requests:
            yield from run(script, context)


class ClosingActor(Actor):
    def close(self):
        logging.info("service closed")


class First(v1.Edition):
    def name(self, request, context):
        return StringValue(value="first")


class Second(v2.Edition):
    def name(self, request, context):
        return StringValue(value="second")


common.serve(Actor(), First(), Second(), lambda script: lambda context: list(run(script, context)))
