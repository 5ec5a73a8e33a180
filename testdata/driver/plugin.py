"""A plugin that serves every service of some generated Python modules.

Its arguments are "plain" or "async", and then the modules. Each handler passes
its call on to the host, through the generated client.
"""

import importlib
import inspect
import pathlib
import sys

import goplugin
import grpc


def plain_handler(client, name):
    def handler(self, request, context):
        return getattr(client(context.host), name)(request)

    return handler


def async_handler(client, name):
    async def coroutine(self, request, context):
        return await getattr(client(context.host), name)(request)

    async def generator(self, request, context):
        async for response in getattr(client(context.host), name)(request):
            yield response

    return (
        coroutine if inspect.iscoroutinefunction(getattr(client, name)) else generator
    )


def bindings(module, asynchronous):
    handler = async_handler if asynchronous else plain_handler
    for name, bind in vars(module).items():
        if name.startswith("bind_"):
            bases = bind.__annotations__["impl"].split(" | ")
            base = getattr(module, bases[asynchronous])
            client = getattr(module, base.__name__ + "Client")
            methods = [method for method in vars(base) if not method.startswith("_")]
            impl = type("Impl", (base,), {m: handler(client, m) for m in methods})
            yield bind(impl())


def main(flavor, *modules):
    # The corpus has directories named like these packages, which hide them from Python.
    for package in (goplugin, grpc):
        package.__path__.append(str(pathlib.Path(__file__).parent / package.__name__))
    loaded = [importlib.import_module(name) for name in modules]
    goplugin.serve(*(b for m in loaded for b in bindings(m, flavor == "async")))


main(*sys.argv[1:])
