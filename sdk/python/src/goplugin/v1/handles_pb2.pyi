from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class ServiceHandle(_message.Message):
    __slots__ = ("owner", "id", "services")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    owner: int
    id: int
    services: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, owner: _Optional[int] = ..., id: _Optional[int] = ..., services: _Optional[_Iterable[str]] = ...) -> None: ...

class ReaderHandle(_message.Message):
    __slots__ = ("owner", "id")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    owner: int
    id: int
    def __init__(self, owner: _Optional[int] = ..., id: _Optional[int] = ...) -> None: ...

class WriterHandle(_message.Message):
    __slots__ = ("owner", "id")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    owner: int
    id: int
    def __init__(self, owner: _Optional[int] = ..., id: _Optional[int] = ...) -> None: ...
