from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Hello(_message.Message):
    __slots__ = ("name", "version", "services", "features", "handle_owner", "address", "lane_versions", "needs_start", "max_message_size", "exit_wait", "schemas", "shared_memory_versions", "max_header_size", "stacks_address")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    HANDLE_OWNER_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LANE_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_START_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    EXIT_WAIT_FIELD_NUMBER: _ClassVar[int]
    SCHEMAS_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_HEADER_SIZE_FIELD_NUMBER: _ClassVar[int]
    STACKS_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    services: _containers.RepeatedCompositeFieldContainer[Service]
    features: _containers.RepeatedScalarFieldContainer[str]
    handle_owner: int
    address: Address
    lane_versions: _containers.RepeatedScalarFieldContainer[int]
    needs_start: bool
    max_message_size: int
    exit_wait: int
    schemas: _containers.RepeatedCompositeFieldContainer[SchemaDigest]
    shared_memory_versions: _containers.RepeatedScalarFieldContainer[int]
    max_header_size: int
    stacks_address: Address
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., services: _Optional[_Iterable[_Union[Service, _Mapping]]] = ..., features: _Optional[_Iterable[str]] = ..., handle_owner: _Optional[int] = ..., address: _Optional[_Union[Address, _Mapping]] = ..., lane_versions: _Optional[_Iterable[int]] = ..., needs_start: _Optional[bool] = ..., max_message_size: _Optional[int] = ..., exit_wait: _Optional[int] = ..., schemas: _Optional[_Iterable[_Union[SchemaDigest, _Mapping]]] = ..., shared_memory_versions: _Optional[_Iterable[int]] = ..., max_header_size: _Optional[int] = ..., stacks_address: _Optional[_Union[Address, _Mapping]] = ...) -> None: ...

class StacksRequest(_message.Message):
    __slots__ = ("size",)
    SIZE_FIELD_NUMBER: _ClassVar[int]
    size: int
    def __init__(self, size: _Optional[int] = ...) -> None: ...

class Stacks(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: bytes
    def __init__(self, text: _Optional[bytes] = ...) -> None: ...

class SchemaDigest(_message.Message):
    __slots__ = ("package", "sha256")
    PACKAGE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    package: str
    sha256: bytes
    def __init__(self, package: _Optional[str] = ..., sha256: _Optional[bytes] = ...) -> None: ...

class SchemaRequest(_message.Message):
    __slots__ = ("package", "offset", "size")
    PACKAGE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    package: str
    offset: int
    size: int
    def __init__(self, package: _Optional[str] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class SchemaPart(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Schema(_message.Message):
    __slots__ = ("services", "messages", "enums")
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    ENUMS_FIELD_NUMBER: _ClassVar[int]
    services: _containers.RepeatedCompositeFieldContainer[ServiceSchema]
    messages: _containers.RepeatedCompositeFieldContainer[MessageSchema]
    enums: _containers.RepeatedCompositeFieldContainer[EnumSchema]
    def __init__(self, services: _Optional[_Iterable[_Union[ServiceSchema, _Mapping]]] = ..., messages: _Optional[_Iterable[_Union[MessageSchema, _Mapping]]] = ..., enums: _Optional[_Iterable[_Union[EnumSchema, _Mapping]]] = ...) -> None: ...

class ServiceSchema(_message.Message):
    __slots__ = ("name", "methods")
    NAME_FIELD_NUMBER: _ClassVar[int]
    METHODS_FIELD_NUMBER: _ClassVar[int]
    name: str
    methods: _containers.RepeatedCompositeFieldContainer[MethodSchema]
    def __init__(self, name: _Optional[str] = ..., methods: _Optional[_Iterable[_Union[MethodSchema, _Mapping]]] = ...) -> None: ...

class MethodSchema(_message.Message):
    __slots__ = ("name", "request", "response", "client_streaming", "server_streaming")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_STREAMING_FIELD_NUMBER: _ClassVar[int]
    SERVER_STREAMING_FIELD_NUMBER: _ClassVar[int]
    name: str
    request: str
    response: str
    client_streaming: bool
    server_streaming: bool
    def __init__(self, name: _Optional[str] = ..., request: _Optional[str] = ..., response: _Optional[str] = ..., client_streaming: _Optional[bool] = ..., server_streaming: _Optional[bool] = ...) -> None: ...

class MessageSchema(_message.Message):
    __slots__ = ("name", "fields")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    fields: _containers.RepeatedCompositeFieldContainer[FieldSchema]
    def __init__(self, name: _Optional[str] = ..., fields: _Optional[_Iterable[_Union[FieldSchema, _Mapping]]] = ...) -> None: ...

class FieldSchema(_message.Message):
    __slots__ = ("name", "number", "type", "type_name", "repeated", "required", "oneof")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TYPE_NAME_FIELD_NUMBER: _ClassVar[int]
    REPEATED_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_FIELD_NUMBER: _ClassVar[int]
    ONEOF_FIELD_NUMBER: _ClassVar[int]
    name: str
    number: int
    type: int
    type_name: str
    repeated: bool
    required: bool
    oneof: str
    def __init__(self, name: _Optional[str] = ..., number: _Optional[int] = ..., type: _Optional[int] = ..., type_name: _Optional[str] = ..., repeated: _Optional[bool] = ..., required: _Optional[bool] = ..., oneof: _Optional[str] = ...) -> None: ...

class EnumSchema(_message.Message):
    __slots__ = ("name", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: _containers.RepeatedCompositeFieldContainer[EnumValueSchema]
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Iterable[_Union[EnumValueSchema, _Mapping]]] = ...) -> None: ...

class EnumValueSchema(_message.Message):
    __slots__ = ("name", "number")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    name: str
    number: int
    def __init__(self, name: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class Service(_message.Message):
    __slots__ = ("name", "methods")
    NAME_FIELD_NUMBER: _ClassVar[int]
    METHODS_FIELD_NUMBER: _ClassVar[int]
    name: str
    methods: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., methods: _Optional[_Iterable[str]] = ...) -> None: ...

class Address(_message.Message):
    __slots__ = ("network", "address")
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    network: str
    address: str
    def __init__(self, network: _Optional[str] = ..., address: _Optional[str] = ...) -> None: ...

class ErrorDetail(_message.Message):
    __slots__ = ("sentinels", "panic", "schema_conflicts")
    SENTINELS_FIELD_NUMBER: _ClassVar[int]
    PANIC_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    sentinels: _containers.RepeatedScalarFieldContainer[str]
    panic: Panic
    schema_conflicts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sentinels: _Optional[_Iterable[str]] = ..., panic: _Optional[_Union[Panic, _Mapping]] = ..., schema_conflicts: _Optional[_Iterable[str]] = ...) -> None: ...

class Panic(_message.Message):
    __slots__ = ("value", "stack")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    value: str
    stack: str
    def __init__(self, value: _Optional[str] = ..., stack: _Optional[str] = ...) -> None: ...

class AbandonedCall(_message.Message):
    __slots__ = ("call", "received", "unseen")
    CALL_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    call: int
    received: int
    unseen: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, call: _Optional[int] = ..., received: _Optional[int] = ..., unseen: _Optional[_Iterable[int]] = ...) -> None: ...

class HandleCount(_message.Message):
    __slots__ = ("live",)
    LIVE_FIELD_NUMBER: _ClassVar[int]
    live: int
    def __init__(self, live: _Optional[int] = ...) -> None: ...

class HandleRequest(_message.Message):
    __slots__ = ("id", "size", "data")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    id: int
    size: int
    data: bytes
    def __init__(self, id: _Optional[int] = ..., size: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class HandleResponse(_message.Message):
    __slots__ = ("data", "written", "eof", "status")
    DATA_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    EOF_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    written: int
    eof: bool
    status: bytes
    def __init__(self, data: _Optional[bytes] = ..., written: _Optional[int] = ..., eof: _Optional[bool] = ..., status: _Optional[bytes] = ...) -> None: ...

class LaneOffer(_message.Message):
    __slots__ = ("address", "max_message_size", "max_head_size")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_HEAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    address: Address
    max_message_size: int
    max_head_size: int
    def __init__(self, address: _Optional[_Union[Address, _Mapping]] = ..., max_message_size: _Optional[int] = ..., max_head_size: _Optional[int] = ...) -> None: ...

class LaneRef(_message.Message):
    __slots__ = ("id", "call")
    ID_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    id: int
    call: int
    def __init__(self, id: _Optional[int] = ..., call: _Optional[int] = ...) -> None: ...

class LaneCall(_message.Message):
    __slots__ = ("method", "timeout", "metadata", "deadline")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_FIELD_NUMBER: _ClassVar[int]
    method: str
    timeout: int
    metadata: _containers.RepeatedCompositeFieldContainer[Metadata]
    deadline: int
    def __init__(self, method: _Optional[str] = ..., timeout: _Optional[int] = ..., metadata: _Optional[_Iterable[_Union[Metadata, _Mapping]]] = ..., deadline: _Optional[int] = ...) -> None: ...

class LaneResult(_message.Message):
    __slots__ = ("status", "header", "trailer")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    TRAILER_FIELD_NUMBER: _ClassVar[int]
    status: bytes
    header: _containers.RepeatedCompositeFieldContainer[Metadata]
    trailer: _containers.RepeatedCompositeFieldContainer[Metadata]
    def __init__(self, status: _Optional[bytes] = ..., header: _Optional[_Iterable[_Union[Metadata, _Mapping]]] = ..., trailer: _Optional[_Iterable[_Union[Metadata, _Mapping]]] = ...) -> None: ...

class Metadata(_message.Message):
    __slots__ = ("key", "values")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    key: str
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, key: _Optional[str] = ..., values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class StdioData(_message.Message):
    __slots__ = ("channel", "data")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    channel: int
    data: bytes
    def __init__(self, channel: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class PulumiAttach(_message.Message):
    __slots__ = ("address",)
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...

class BrokerOffer(_message.Message):
    __slots__ = ("service_id", "network", "address")
    SERVICE_ID_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    service_id: int
    network: str
    address: str
    def __init__(self, service_id: _Optional[int] = ..., network: _Optional[str] = ..., address: _Optional[str] = ...) -> None: ...
