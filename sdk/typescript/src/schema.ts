// Describes what decides the wire format of the plugin's services, so that the host can tell when
// its own .proto files have drifted.

import { createHash } from "node:crypto";

import type { DescEnum, DescField, DescFile, DescMessage, DescService } from "@bufbuild/protobuf";

import { shared } from "./copies.js";
import {
  SchemaSchema,
  type EnumSchemaSchema,
  type FieldSchemaSchema,
  type MessageSchemaSchema,
} from "./gen/goplugin/wire/v1/wire_pb.js";
import { empty, encode, type Init } from "./messages.js";

// Values of google.protobuf.FieldDescriptorProto.Type and FeatureSet.FieldPresence.
const types = { group: 10, message: 11, enum: 14 } as const;
const legacyRequired = 3;

type Field = Init<typeof FieldSchemaSchema>;

/** The files of every Spec that the program has loaded, and their imports. */
const knownFiles = shared("knownFiles", () => new Set<DescFile>());

export function addFile(file: DescFile): void {
  if (!knownFiles.has(file)) {
    knownFiles.add(file);
    file.dependencies.forEach(addFile);
  }
}

/** Identifies the packages of those of some services whose descriptors the program has. */
export function digests(services: readonly string[]): { package: string; sha256: Uint8Array }[] {
  const packages = new Set(services.map((name) => name.slice(0, Math.max(name.lastIndexOf("."), 0))));
  return [...packages].sort().flatMap((name) => {
    const schema = schemaOf(name);
    return schema.length > 0 ? [{ package: name, sha256: createHash("sha256").update(schema).digest() }] : [];
  });
}

/**
 * Returns the serialized Schema of a package, which is empty if the program has no service there.
 */
export function schemaOf(name: string): Uint8Array {
  const services = [...knownFiles].flatMap((file) => (file.proto.package === name ? file.services : []));
  return services.length > 0 ? encode(SchemaSchema, new Describer().describe(services)) : empty;
}

class Describer {
  readonly #seen = new Set<string>();
  readonly #messages: Init<typeof MessageSchemaSchema>[] = [];
  readonly #enums: Init<typeof EnumSchemaSchema>[] = [];

  describe(services: readonly DescService[]): Init<typeof SchemaSchema> {
    const described = services
      .filter(({ typeName }) => this.#isNew(typeName))
      .map(({ typeName, methods }) => ({
        name: typeName,
        methods: byName(
          methods.map(({ name, input, output, proto }) => ({
            name,
            request: this.#addMessage(input),
            response: this.#addMessage(output),
            clientStreaming: proto.clientStreaming,
            serverStreaming: proto.serverStreaming,
          })),
        ),
      }));
    return { services: byName(described), messages: byName(this.#messages), enums: byName(this.#enums) };
  }

  #isNew(name: string): boolean {
    const isNew = !this.#seen.has(name);
    this.#seen.add(name);
    return isNew;
  }

  #addMessage({ typeName, fields }: DescMessage): string {
    if (this.#isNew(typeName)) {
      const described = fields.toSorted((a, b) => a.number - b.number).map((field) => this.#field(field));
      this.#messages.push({ name: typeName, fields: described });
    }
    return typeName;
  }

  #addEnum({ typeName, values }: DescEnum): string {
    if (this.#isNew(typeName)) {
      this.#enums.push({ name: typeName, values: byName(values.map(({ name, number }) => ({ name, number }))) });
    }
    return typeName;
  }

  #field(field: DescField): Field {
    const presence: number = field.presence;
    const common = {
      name: field.name,
      number: field.number,
      required: presence === legacyRequired,
      oneof: field.oneof?.name ?? "",
    };
    if (field.fieldKind !== "map") {
      return { ...common, ...this.#type(field), repeated: field.fieldKind === "list" };
    }
    // protobuf-es has no descriptor for a map's entry, which is a message on the wire.
    const typeName = field.proto.typeName.replace(/^\./, "");
    const fields = [
      { name: "key", number: 1, type: field.mapKey },
      { name: "value", number: 2, ...this.#type(field) },
    ];
    this.#messages.push({ name: typeName, fields });
    return { ...common, type: types.message, typeName, repeated: true };
  }

  /** Returns the type of a field's values. */
  #type(field: DescField): { type: number; typeName?: string } {
    if (field.message) {
      const delimited = "delimitedEncoding" in field && field.delimitedEncoding;
      return { type: delimited ? types.group : types.message, typeName: this.#addMessage(field.message) };
    }
    return field.enum ? { type: types.enum, typeName: this.#addEnum(field.enum) } : { type: field.scalar };
  }
}

/** Sorts as Go does, by code and not by locale. */
function byName<T extends { name?: string | undefined }>(parts: T[]): T[] {
  return parts.sort(({ name: a = "" }, { name: b = "" }) => Number(a > b) - Number(a < b));
}
