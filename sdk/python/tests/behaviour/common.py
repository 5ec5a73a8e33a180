"""What the plain and the async plugin of the behaviour suite share. Its .proto files are their contract."""

import base64
import contextlib
import io
import logging
import os
import sys

from behaviour.v1 import behaviour_goplugin as v1
from behaviour.v1.behaviour_pb2 import Call, CallBack, Failure, Log, Pair, Result, Script, Setup, Step
from behaviour.v2 import behaviour_goplugin as v2

import goplugin

LEVELS = {
    Log.LEVEL_DEBUG: logging.DEBUG,
    Log.LEVEL_INFO: logging.INFO,
    Log.LEVEL_WARN: logging.WARNING,
    Log.LEVEL_ERROR: logging.ERROR,
}


class NotFoundError(Exception):
    pass


SENTINELS = {"behaviour.not_found": NotFoundError, "fs.not_exist": FileNotFoundError}


class LoggedReader(io.BytesIO):
    def close(self):
        logging.info("reader closed")

    def __del__(self):
        """Logs nothing, since only a close by the host is of interest."""


class LoggedWriter(LoggedReader):
    def close(self):
        logging.info("writer closed: %s", self.getvalue().decode())


def explode(message):
    raise ValueError(message)


def spin():
    while True:
        pass


def fail(failure):
    # The first sentinel that has a class is raised as a plugin's own code would raise it.
    native = next((name for name in failure.sentinels if name in SENTINELS), None)
    named = [name for name in failure.sentinels if name != native]
    error = goplugin.StatusError(failure.code, failure.message, details=failure.details, sentinels=named)
    raise error from (SENTINELS[native]() if native else None)


def failure_of(error):
    kinds = {**SENTINELS, "goplugin.invalid_handle": goplugin.InvalidHandleError}
    failure = Failure(
        code=error.code,
        message=error.message,
        details=error.details_of(Pair),
        sentinels=[name for name, kind in kinds.items() if isinstance(error, kind)],
    )
    return Result(failure=failure)


def describe(context):
    host, pairs = context.host, [(key, value) for key, value in context.metadata if key.startswith("x-")]
    return Call(
        remaining_ms=int((context.time_remaining() or 0) * 1000),
        metadata=[Pair(key=key, value=value if isinstance(value, bytes) else value.encode()) for key, value in pairs],
        peer_name=host.name,
        peer_version=host.version,
        peer_features=host.features,
        peer_services=host.services,
    )


def metadata_of(pair):
    return pair.key, pair.value if pair.key.endswith("-bin") else pair.value.decode()


def callee(call, context):
    """Returns a context manager that gives the peer of a call back."""
    return context.open_service(call.service) if call.HasField("service") else contextlib.nullcontext(context.host)


def call_back(client, call):
    """Returns what the client's method returns, and whether that is a stream."""
    options = {"metadata": [metadata_of(pair) for pair in call.metadata], "timeout": call.timeout_ms / 1000 or None}
    name = CallBack.Method.Name(call.method or CallBack.METHOD_UNARY).removeprefix("METHOD_").lower()
    requests = call.scripts if name in ("client_stream", "bidi_stream") else call.scripts[0]
    return getattr(client, name)(requests, **options), name in ("server_stream", "bidi_stream")


def lent_reader(step, context):
    """Returns the result of lend_and_share_reader, and the request that lends its handle."""
    result = Result(reader=context.share_reader(LoggedReader(step.lend_and_share_reader)))
    return result, Script(steps=[Step(mirror=result), Step(fail=Failure(code=goplugin.Code.ABORTED))])


def take(step, context):
    """Yields the results of a step that does not wait."""
    match action := step.WhichOneof("action"):
        case "echo":
            yield Result(data=step.echo)
        case "repeat":
            for _ in range(step.repeat.count):
                yield Result(data=bytes(step.repeat.size))
        case "fail":
            fail(step.fail)
        case "explode":
            explode(step.explode)
        case "spin":
            logging.info("spinning")
            spin()
        case "describe":
            yield Result(call=describe(context))
        case "header":
            context.add_header(*metadata_of(step.header))
        case "trailer":
            context.add_trailer(*metadata_of(step.trailer))
        case "log":
            logging.log(LEVELS[step.log.level], step.log.message, extra=dict(step.log.attributes))
        case "stdout":
            print(step.stdout)
        case "stderr":
            print(step.stderr, file=sys.stderr)
        case "exit":
            os._exit(step.exit)
        case "share_reader":
            yield Result(reader=context.share_reader(LoggedReader(step.share_reader)))
        case "share_writer":
            yield Result(writer=context.share_writer(LoggedWriter()))
        case "share_stdout":
            yield Result(writer=context.share_writer(sys.stdout.buffer))
        case "mirror":
            yield step.mirror
        case "read_file":
            try:
                with open(step.read_file, "rb") as file:
                    yield Result(data=file.read())
            except OSError as error:
                yield Result(failure=Failure(code=goplugin.Code.PERMISSION_DENIED, message=str(error)))
        case _:
            raise NotImplementedError(f"the action {action} is unknown")


def serve(actor, first, second, hook):
    setup = Setup.FromString(base64.b64decode(os.environ.get("BEHAVIOUR_SETUP", "")))
    print(setup.banner, end="", flush=True)
    goplugin.serve(
        v1.bind_actor(actor),
        v1.bind_edition(first),
        v2.bind_edition(second),
        name="behaviour",
        version="1.2.3",
        features=["scripts"],
        sentinels={"behaviour.not_found": NotFoundError},
        requires=[v1.STAGE_SPEC] if setup.require_stage else [],
        on_start=[hook(script) for script in setup.on_start],
        on_shutdown=[hook(script) for script in setup.on_shutdown],
    )
