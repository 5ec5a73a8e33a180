"""The behaviour suite's plugin, with async handlers."""

import asyncio
import functools
import logging
from contextlib import aclosing, suppress

import common
from behaviour.v1 import behaviour_goplugin as v1
from behaviour.v1.behaviour_pb2 import Result, Transcript
from behaviour.v2 import behaviour_goplugin as v2
from google.protobuf.wrappers_pb2 import StringValue

import goplugin


async def take(step, context):
    match step.WhichOneof("action"):
        case "hang":
            await asyncio.Event().wait()
        case "await_draining":
            await context.wait_draining_async()
        case "meet":
            await v1.AsyncStageClient(context.host).meet(StringValue(value=step.meet))
        case "meet_stubbornly":
            with context.detached():
                cue = StringValue(value=step.meet_stubbornly)
                meeting = asyncio.create_task(v1.AsyncStageClient(context.host).meet(cue))
            while not meeting.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(meeting)
        case "lend_and_share_reader":
            result, request = common.lent_reader(step, context)
            with suppress(goplugin.StatusError):
                await v1.AsyncActorClient(context.host).unary(request)
            yield result
        case "call_back":
            async with common.callee(step.call_back, context) as peer:
                answer, streams = common.call_back(v1.AsyncActorClient(peer), step.call_back)
                if streams:
                    async for result in answer:
                        yield result
                        if step.call_back.break_at:
                            await v1.AsyncStageClient(context.host).meet(StringValue(value=step.call_back.break_at))
                            break
                else:
                    for result in (await answer).results:
                        yield result
        case "share_service":
            yield Result(service=context.share_service(v1.bind_actor(ClosingActor())))
        case "read":
            async with context.open_async_reader(step.read.handle) as reader:
                data = await reader.read()
            yield Result(data=data)
        case "write":
            async with context.open_async_writer(step.write.handle) as writer:
                await writer.write(step.write.data)
        case _:
            for result in common.take(step, context):
                yield result


async def run(script, context):
    try:
        for step in script.steps:
            try:
                async for result in take(step, context):
                    yield result
            except goplugin.StatusError as error:
                if not step.recover:
                    raise
                yield common.failure_of(error)
    finally:
        if script.farewell:
            logging.info(script.farewell)


class Actor(v1.AsyncActor):
    async def unary(self, request, context):
        return Transcript(results=[result async for result in run(request, context)])

    timed = unary

    def server_stream(self, request, context):
        return run(request, context)

    async def client_stream(self, requests, context):
        return Transcript(results=[result async for result in self.bidi_stream(requests, context)])

    async def bidi_stream(self, requests, context):
        async for script in requests:
            async with aclosing(run(script, context)) as results:
                async for result in results:
                    yield result


class ClosingActor(Actor):
    async def close(self):
        logging.info("service closed")


class First(v1.AsyncEdition):
    async def name(self, request, context):
        return StringValue(value="first")


class Second(v2.AsyncEdition):
    async def name(self, request, context):
        return StringValue(value="second")


common.serve(Actor(), First(), Second(), lambda script: functools.partial(Actor().unary, script))
