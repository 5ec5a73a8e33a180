"""Describes the plugin's messages, so that its host can find changes that would corrupt data."""

import contextlib
from collections.abc import Iterable, Sequence

from google.protobuf.descriptor import (
    Descriptor,
    EnumDescriptor,
    FieldDescriptor,
    FileDescriptor,
    MethodDescriptor,
    ServiceDescriptor,
)

from goplugin._spec import Spec
from goplugin.wire.v1.wire_pb2 import (
    EnumSchema,
    EnumValueSchema,
    FieldSchema,
    MessageSchema,
    MethodSchema,
    Schema,
    ServiceSchema,
)


def serialize(specs: Sequence[Spec], host_services: Iterable[str]) -> dict[str, bytes]:
    """Returns a Schema for each package of the plugin's services, and the host's that it knows."""
    files = [spec.file for spec in specs]
    for name in host_services:
        with contextlib.suppress(KeyError):
            files.append(specs[0].file.pool.FindServiceByName(name).file)
    packages: dict[str, list[ServiceDescriptor]] = {file.package: [] for file in files}
    # A pool cannot list a package, so the services that count are those in these files and their
    # imports.
    for file in with_imports(files):
        if file.package in packages:
            packages[file.package] += file.services_by_name.values()
    return {name: _describe(services).SerializeToString() for name, services in sorted(packages.items())}


def with_imports(roots: Iterable[FileDescriptor]) -> list[FileDescriptor]:
    """Returns the files, and then all that they import, each once."""
    files = list({file.name: file for file in roots}.values())
    names = {file.name for file in files}
    for file in files:
        files += [imported for imported in file.dependencies if imported.name not in names]
        names.update(imported.name for imported in file.dependencies)
    return files


def _describe(services: Sequence[ServiceDescriptor]) -> Schema:
    messages: dict[str, Descriptor] = {}
    enums: dict[str, EnumDescriptor] = {}
    pending = [kind for service in services for m in service.methods for kind in (m.input_type, m.output_type)]
    while pending:
        message = pending.pop()
        if message.full_name not in messages:
            messages[message.full_name] = message
            pending += [field.message_type for field in message.fields if field.message_type]
            enums |= {field.enum_type.full_name: field.enum_type for field in message.fields if field.enum_type}
    return Schema(
        services=[
            ServiceSchema(name=service.full_name, methods=map(_method, sorted(service.methods, key=lambda m: m.name)))
            for service in sorted(services, key=lambda service: service.full_name)
        ],
        messages=[
            MessageSchema(name=name, fields=map(_field, sorted(messages[name].fields, key=lambda field: field.number)))
            for name in sorted(messages)
        ],
        enums=[EnumSchema(name=name, values=_values(enums[name])) for name in sorted(enums)],
    )


def _method(method: MethodDescriptor) -> MethodSchema:
    if hasattr(method, "client_streaming"):
        streams = method.client_streaming, method.server_streaming
    else:  # The oldest protobuf says this only in the descriptor's message, whose module is slow to import.
        from google.protobuf.descriptor_pb2 import MethodDescriptorProto

        proto = MethodDescriptorProto()
        method.CopyToProto(proto)
        streams = proto.client_streaming, proto.server_streaming
    return MethodSchema(
        name=method.name,
        request=method.input_type.full_name,
        response=method.output_type.full_name,
        client_streaming=streams[0],
        server_streaming=streams[1],
    )


def _field(field: FieldDescriptor) -> FieldSchema:
    kind, oneof = field.message_type or field.enum_type, field.containing_oneof
    described = FieldSchema(
        name=field.name, number=field.number, type=field.type, type_name=kind.full_name if kind else ""
    )
    if hasattr(field, "is_repeated"):
        described.repeated, described.required = field.is_repeated, field.is_required
    else:  # Later versions of protobuf have dropped the label.
        label = getattr(field, "label")  # noqa: B009
        described.repeated, described.required = label == field.LABEL_REPEATED, label == field.LABEL_REQUIRED
    # protoc stands for proto3's optional with a oneof of one field, which it names _field, or
    # X_field after a clash.
    if oneof is not None and (len(oneof.fields) > 1 or oneof.name.lstrip("X") != "_" + field.name.removeprefix("_")):
        described.oneof = oneof.name
    return described


def _values(enum: EnumDescriptor) -> list[EnumValueSchema]:
    return [EnumValueSchema(name=v.name, number=v.number) for v in sorted(enum.values, key=lambda value: value.name)]
