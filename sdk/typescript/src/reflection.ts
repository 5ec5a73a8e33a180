// gRPC's server reflection. The field numbers are those of grpc.reflection.v1.

import { createRegistry, toBinary, type DescFile, type DescService, type Registry } from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";

import type { Inbound } from "./carrier.js";
import { encodeFields, Fields } from "./messages.js";

const question = { fileByName: 3, fileWithSymbol: 4, fileWithExtension: 5, extensionNumbers: 6, services: 7 } as const;
const answer = { request: 2, files: 4, extensionNumbers: 5, services: 6, error: 7 } as const;

type Answer = readonly [number, Buffer];

export async function serveReflection(call: Inbound, services: readonly DescService[]): Promise<undefined> {
  const files = withImports(services.map(({ file }) => file));
  const schema = { services, files, registry: createRegistry(...files) };
  for (let request = await call.receive(); request; request = await call.receive()) {
    await call.send(encodeFields([answer.request, request], respond(new Fields(request), schema)));
  }
}

function respond(
  request: Fields,
  { services, files, registry }: { services: readonly DescService[]; files: DescFile[]; registry: Registry },
): Answer {
  if (request.bytes(question.services)) {
    return [
      answer.services,
      encodeFields(...services.map(({ typeName }) => [1, encodeFields([1, typeName])] as const)),
    ];
  }
  if (request.bytes(question.fileByName)) {
    const name = request.string(question.fileByName);
    return describe(
      files.find(({ proto }) => proto.name === name),
      name,
    );
  }
  if (request.bytes(question.fileWithSymbol)) {
    const symbol = request.string(question.fileWithSymbol);
    return describe(registry.get(symbol)?.file ?? fileOfMember(registry, symbol), symbol);
  }
  const extension = request.bytes(question.fileWithExtension);
  if (extension) {
    const fields = new Fields(extension);
    const message = registry.getMessage(fields.string(1));
    return describe(
      message && registry.getExtensionFor(message, fields.int32(2))?.file,
      `extension ${fields.int32(2)} of ${fields.string(1)}`,
    );
  }
  if (request.bytes(question.extensionNumbers)) {
    const name = request.string(question.extensionNumbers);
    const numbers = [...registry].flatMap((desc) =>
      desc.kind === "extension" && desc.extendee.typeName === name ? [[2, desc.number] as const] : [],
    );
    return registry.getMessage(name)
      ? [answer.extensionNumbers, encodeFields([1, name], ...numbers)]
      : describe(undefined, name);
  }
  return [answer.error, encodeFields([1, status.INVALID_ARGUMENT], [2, "the request asks nothing"])];
}

/** Finds the file of a method or a field, which the registry does not list. */
function fileOfMember(registry: Registry, symbol: string): DescFile | undefined {
  const dot = symbol.lastIndexOf(".");
  const parent = registry.get(symbol.slice(0, dot));
  const members = parent?.kind === "service" ? parent.methods : parent?.kind === "message" ? parent.fields : [];
  return members.some(({ name }) => name === symbol.slice(dot + 1)) ? parent?.file : undefined;
}

function describe(file: DescFile | undefined, wanted: string): Answer {
  if (!file) {
    return [answer.error, encodeFields([1, status.NOT_FOUND], [2, `${wanted} is not in the plugin's schema`])];
  }
  return [
    answer.files,
    encodeFields(...withImports([file]).map(({ proto }) => [1, toBinary(FileDescriptorProtoSchema, proto)] as const)),
  ];
}

function withImports(roots: readonly DescFile[]): DescFile[] {
  const found = new Set(roots);
  for (const file of found) {
    file.dependencies.forEach((dependency) => found.add(dependency));
  }
  return [...found];
}
