"""The plugin of the Go tests in the directory above. A request's op names the method that handles it."""

import asyncio
import ctypes
import io
import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from probe.v1 import probe_goplugin
from probe.v1.probe_goplugin import AsyncProbeClient, ProbeClient
from probe.v1.probe_pb2 import Message

from goplugin import Code, StatusError, _lane_client

libc = ctypes.CDLL(None)
source_broken = threading.Event()


def print_from_c(text):
    libc.puts(text.encode())
    libc.fflush(None)


def double(number):
    return 2 * number


def run_own_file():
    child = subprocess.run([sys.executable, __file__, "child"], capture_output=True, text=True, check=False)
    return f"{child.returncode} {child.stderr}"


class MissingError(Exception):
    pass


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


class AnnouncedFile:
    def read(self, size):
        return b""

    def close(self):
        print("an unsent file was closed")


class Counter(probe_goplugin.Probe):
    count = 0

    def do(self, request, context):
        self.count += 1
        return Message(number=self.count)

    def down(self, request, context):
        return [Message(number=self.count)]

    async def up(self, requests, context):
        async for request in requests:
            if request.op == "hang":
                await asyncio.Event().wait()
            self.count += request.number
        return Message(number=self.count, text=dict(context.metadata)["unit"])

    def close(self):
        print("the counter was closed")


class Probe(probe_goplugin.Probe):
    def do(self, request, context):
        return getattr(self, request.op)(request, context)

    down = do

    def up(self, requests, context):
        try:
            for _ in requests:
                print("received a request")
        except StatusError:
            print("the upload was broken")
            raise
        print("the upload was whole")
        return Message()

    def echo(self, request, context):
        return request

    def exit(self, request, context):
        sys.exit(3)

    async def exit_in_coroutine(self, request, context):
        sys.exit(3)

    async def exit_in_task(self, request, context):
        await asyncio.create_task(self.exit_in_coroutine(request, context))

    def exit_in_generator(self, request, context):
        yield Message()
        sys.exit(3)

    async def exit_in_async_generator(self, request, context):
        yield Message()
        sys.exit(3)

    def interrupt(self, request, context):
        raise KeyboardInterrupt

    def stop_iteration(self, request, context):
        next(iter(()))

    def unprintable(self, request, context):
        raise UnprintableError

    def return_none(self, request, context):
        return None

    def yield_none(self, request, context):
        yield None

    def raise_sentinel(self, request, context):
        raise MissingError("no such key")

    def pass_on_trailer(self, request, context):
        # This is a google.rpc.Status with the code NOT_FOUND, as in the trailer of another server.
        context.add_trailer("grpc-status-details-bin", b"\x08\x05")
        raise StatusError(Code.ABORTED, "its own")

    def open_missing_file(self, request, context):
        with open("/no/such/file"):
            pass

    async def fail_in_task_group(self, request, context):
        async def fail():
            raise StatusError(Code.ABORTED, "in a task")

        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    def print_in_c(self, request, context):
        print_from_c("C prints while serving")
        return Message()

    def print_much(self, request, context):
        for _ in range(2000):
            print("x" * 100)
        return Message()

    def share_counter(self, request, context):
        return Message(inner=Message(services={"counter": context.share_service(probe_goplugin.bind_probe(Counter()))}))

    def call_shared(self, request, context):
        with context.open_service(request.services["probe"]) as service:
            return ProbeClient(service).do(request.inner)

    def call_own(self, request, context):
        with context.open_service(request.services["probe"]) as service:
            client = ProbeClient(service)
            client.do(Message())
            reply = client.up([Message(number=10), Message(number=100)], metadata={"unit": "apples"})
            (last,) = client.down(Message())
            return Message(number=last.number, text=f"{type(service.implementation).__name__} of {reply.text}")

    async def call_own_async(self, request, context):
        async def requests():
            yield Message(number=110)

        async with context.open_service(request.services["probe"]) as service:
            client = AsyncProbeClient(service)
            await client.do(Message())
            reply = await client.up(requests(), metadata={"unit": "apples"})
            (last,) = [message async for message in client.down(Message())]
            return Message(number=last.number, text=f"{type(service.implementation).__name__} of {reply.text}")

    def time_out_own(self, request, context):
        return ProbeClient(context.open_service(request.services["probe"])).up([Message(op="hang")], timeout=0.01)

    def lend_reader(self, request, context):
        handle = context.share_reader(io.BytesIO(b"lent"), keep=request.text == "keep")
        return ProbeClient(context.host).do(Message(readers=[handle]))

    async def share_async_reader(self, request, context):
        stream = asyncio.StreamReader()
        stream.feed_data(request.data)
        stream.feed_eof()
        return Message(readers=[context.share_reader(stream)])

    def list_readers(self, request, context):
        files = [AnnouncedFile(), AnnouncedFile()]
        return [None, *(Message(readers=[context.share_reader(file)]) for file in files)]

    def read_lines(self, request, context):
        with io.TextIOWrapper(context.open_reader(request.readers[0]), "utf-8") as lines:
            return Message(text="+".join(line.strip() for line in lines))

    async def read_lines_async(self, request, context):
        async with context.open_async_reader(request.readers[0]) as lines:
            return Message(text="+".join([line.decode().strip() async for line in lines]))

    def call_from_thread(self, request, context):
        with ThreadPoolExecutor() as threads:
            return threads.submit(ProbeClient(context.host).do, request).result()

    def call_with_kept_client(self, request, context):
        self.kept = getattr(self, "kept", None) or ProbeClient(context.host)
        return self.kept.do(request)

    def call_after_cancellation(self, request, context):
        print("waiting to be cancelled")
        context.wait_cancelled()
        with context.detached():
            print("the host said", ProbeClient(context.host).do(request.inner).text)
        return Message()

    def upload_and_fail(self, request, context):
        def requests():
            yield Message()
            source_broken.wait()
            raise StatusError(Code.DATA_LOSS, "the source broke")

        return ProbeClient(context.host).up(requests())

    def break_source(self, request, context):
        source_broken.set()
        return Message()

    async def upload_forever(self, request, context):
        async def requests():
            while True:
                yield Message(op="refuse")

        return await AsyncProbeClient(context.host).up(requests())

    def run_child(self, request, context):
        child = subprocess.run([sys.executable, "-c", "import os; print(*os.environ)"], capture_output=True, check=True)
        return Message(data=child.stdout)

    def sum_natively(self, request, context):
        import numpy

        return Message(number=int(numpy.arange(request.number).sum()))

    def call_too_late(self, request, context):
        return ProbeClient(context.host).do(request, timeout=0)

    def idle_until_lanes_close(self, request, context):
        _lane_client._IDLE_SECONDS = 0.05
        lanes = context.host._link()._lanes
        while not lanes._seats:
            ProbeClient(context.host).do(request)
        while lanes._seats and not context.wait_cancelled(0.01):
            pass
        return ProbeClient(context.host).do(request)

    def hang(self, request, context):
        print("hanging")
        context.wait_cancelled()
        # The host is given time to notice the end of the call's lane.
        time.sleep(request.number / 1e9)
        return []

    def use_pool(self, request, context):
        with ProcessPoolExecutor(1, multiprocessing.get_context(request.text)) as workers:
            return Message(number=workers.submit(double, request.number).result())

    def fork_often(self, request, context):
        children = [multiprocessing.get_context("fork").Process(target=time.sleep, args=[0.01]) for _ in range(30)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        return Message(number=sum(child.exitcode != 0 for child in children))

    def run_own_file(self, request, context):
        return Message(text=run_own_file(), data=early_child.encode())

    def wrap_stderr_again(self, request, context):
        sys.stderr = io.TextIOWrapper(sys.stderr.detach(), line_buffering=True)
        logging.warning("after the wrapping")
        sys.stderr.close()
        logging.warning("after the closing")
        return Message()

    def terminate_fork(self, request, context):
        fork = multiprocessing.get_context("fork")
        ready = fork.Event()
        child = fork.Process(target=lambda: (ready.set(), time.sleep(3600)))
        child.start()
        ready.wait()
        child.terminate()
        child.join()
        return Message(number=child.exitcode)

    def leave_thread(self, request, context):
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        return Message()

    def remove_sockets(self, request, context):
        with open("/proc/self/environ") as file:
            launch = dict(entry.split("=", 1) for entry in file.read().split("\0") if "=" in entry)
        for entry in os.scandir(launch["PLUGIN_UNIX_SOCKET_DIR"]):
            os.remove(entry)
        return Message()


early_child = run_own_file() if os.environ.get("PROBE_EARLY_CHILD") and not sys.argv[1:] else ""
print_from_c("1|1|C prints before the handshake")
probe_goplugin.serve_probe(
    Probe(),
    name="probe",
    sentinels={"probe.missing": MissingError},
    grace_period=float(os.environ.get("PROBE_GRACE", "5")),
    on_shutdown=lambda context: print("the hook ran"),
)
