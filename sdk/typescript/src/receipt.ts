// Sees to it that the handles in a response are closed if the response never reaches the host's caller.

import type { DescMessage } from "@bufbuild/protobuf";
import { reflect, type ReflectMessage } from "@bufbuild/protobuf/reflect";
import { status } from "@grpc/grpc-js";

import type { Scope } from "./context.js";
import { StatusError } from "./errors.js";
import { decode } from "./messages.js";
import { Opened } from "./opened.js";
import type { Handle } from "./table.js";

const handleTypes = new Set(["goplugin.v1.ReaderHandle", "goplugin.v1.WriterHandle", "goplugin.v1.ServiceHandle"]);

/**
 * Lists the handles that a call has shared and put in a response on the call's receipt, if it has one. The host closes
 * them if the response is lost. If the host has given up already, this closes them and throws.
 */
export async function handOver(scope: Scope, schema: DescMessage, response: Buffer, receipt: string | undefined): Promise<void> {
  const { table } = scope.params.link();
  const handles = [...handlesIn(reflect(schema, decode(schema, response)))].filter(({ owner, id }) => owner === table.owner && scope.shared?.delete(id));
  try {
    scope.throwIfEnded();
    if (handles.length > 0 && receipt !== undefined) {
      await sign(scope, receipt, handles);
    }
  } catch (error) {
    await Promise.allSettled(handles.map(({ id }) => table.close(id))); // Nobody is left to take their errors.
    throw error;
  }
}

async function sign(scope: Scope, receipt: string, handles: Handle[]): Promise<void> {
  const [, owner = "0", id = "0"] = /^(\d{1,20}) (\d{1,20})$/.exec(receipt) ?? [];
  if (BigInt(owner) !== scope.params.link().hello?.handleOwner) {
    return; // The receipt is another call's, whose metadata the host has passed on.
  }
  try {
    await new Opened(scope, { owner: BigInt(owner), id: BigInt(id) }).write(Buffer.from(handles.map((handle) => `${handle.owner} ${handle.id}\n`).join("")));
  } catch (error) {
    // After any other failure the host is still waiting, and the response is worth more than its receipt.
    if (error instanceof StatusError && [status.FAILED_PRECONDITION, status.CANCELLED, status.DEADLINE_EXCEEDED].includes(error.code)) {
      throw error;
    }
  }
}

function* handlesIn(message: ReflectMessage): Generator<Handle> {
  if (handleTypes.has(message.desc.typeName)) {
    yield message.message as unknown as Handle;
    return;
  }
  for (const field of message.fields) {
    if (field.message === undefined || !message.isSet(field)) {
      continue;
    }
    const values = field.fieldKind === "message" ? [message.get(field)] : message.get(field).values();
    for (const value of values) {
      yield* handlesIn(value as ReflectMessage);
    }
  }
}
