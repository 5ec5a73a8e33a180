#!/usr/bin/env python3
"""A plugin for the backup host. It reads each backup through a handle, and signs it with a key from the host."""

import hmac
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from backup.v2 import store_goplugin
from backup.v2.store_pb2 import DeleteRequest, DeleteResponse, ListRequest, ListResponse, PutRequest, PutResponse
from secrets_goplugin import SECRETS_SPEC, SecretsClient
from secrets_pb2 import GetRequest

from goplugin import Code, Context, StatusError


class Store(store_goplugin.Store):
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def prepare(self, context: Context) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)

    def path_of(self, key: str) -> Path:
        if not key or key != Path(key).name:
            raise StatusError(Code.INVALID_ARGUMENT, f"the key {key!r} is not a plain name")
        return self.directory / f"{key}.backup"

    def put(self, request: PutRequest, context: Context) -> PutResponse:
        path = self.path_of(request.key)
        secret = SecretsClient(context.host).get(GetRequest(name="signing-key"))
        signature = hmac.new(secret.value.encode(), digestmod="sha256")
        with TemporaryDirectory(dir=self.directory) as scratch:
            partial = Path(scratch, "partial")
            with context.open_reader(request.body) as body, partial.open("wb") as file:
                while chunk := body.read(1 << 18):
                    signature.update(chunk)
                    file.write(chunk)
                file.write(signature.digest())
            partial.replace(path)  # A backup appears only once it is whole.
        logging.info("stored a backup", extra={"key": request.key})
        return PutResponse()

    def list(self, request: ListRequest, context: Context) -> Iterator[ListResponse]:
        for path in sorted(self.directory.glob("*.backup")):
            if path.stem.startswith(request.prefix):
                yield ListResponse(key=path.stem)

    def delete(self, request: DeleteRequest, context: Context) -> DeleteResponse:
        self.path_of(request.key).unlink(missing_ok=True)
        return DeleteResponse()


store = Store(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
store_goplugin.serve_store(store, name="store", version="1.0.0", requires=[SECRETS_SPEC], on_start=store.prepare)
