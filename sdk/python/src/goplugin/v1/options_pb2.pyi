from google.protobuf import descriptor_pb2 as _descriptor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor
FILE_FIELD_NUMBER: _ClassVar[int]
file: _descriptor.FieldDescriptor
SERVICE_FIELD_NUMBER: _ClassVar[int]
service: _descriptor.FieldDescriptor
METHOD_FIELD_NUMBER: _ClassVar[int]
method: _descriptor.FieldDescriptor

class FileOptions(_message.Message):
    __slots__ = ("cookie_key", "cookie_value", "protocol_version")
    COOKIE_KEY_FIELD_NUMBER: _ClassVar[int]
    COOKIE_VALUE_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    cookie_key: str
    cookie_value: str
    protocol_version: int
    def __init__(self, cookie_key: _Optional[str] = ..., cookie_value: _Optional[str] = ..., protocol_version: _Optional[int] = ...) -> None: ...

class ServiceOptions(_message.Message):
    __slots__ = ("cookie_key", "cookie_value", "protocol_version", "go_name", "skip", "typescript_name", "python_name")
    COOKIE_KEY_FIELD_NUMBER: _ClassVar[int]
    COOKIE_VALUE_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    GO_NAME_FIELD_NUMBER: _ClassVar[int]
    SKIP_FIELD_NUMBER: _ClassVar[int]
    TYPESCRIPT_NAME_FIELD_NUMBER: _ClassVar[int]
    PYTHON_NAME_FIELD_NUMBER: _ClassVar[int]
    cookie_key: str
    cookie_value: str
    protocol_version: int
    go_name: str
    skip: bool
    typescript_name: str
    python_name: str
    def __init__(self, cookie_key: _Optional[str] = ..., cookie_value: _Optional[str] = ..., protocol_version: _Optional[int] = ..., go_name: _Optional[str] = ..., skip: _Optional[bool] = ..., typescript_name: _Optional[str] = ..., python_name: _Optional[str] = ...) -> None: ...

class MethodOptions(_message.Message):
    __slots__ = ("go_name", "timeout", "typescript_name", "python_name")
    GO_NAME_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    TYPESCRIPT_NAME_FIELD_NUMBER: _ClassVar[int]
    PYTHON_NAME_FIELD_NUMBER: _ClassVar[int]
    go_name: str
    timeout: str
    typescript_name: str
    python_name: str
    def __init__(self, go_name: _Optional[str] = ..., timeout: _Optional[str] = ..., typescript_name: _Optional[str] = ..., python_name: _Optional[str] = ...) -> None: ...
