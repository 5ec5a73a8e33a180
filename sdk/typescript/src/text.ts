// Keeps text from outside from ending a line, moving a terminal's cursor or running in a shell.

import { inspect } from "node:util";

const unsafe = /(?!\t)[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const shortEscapes = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
]);

/** Escapes whatever could end a line, move a terminal's cursor or reorder the text around it. */
export function line(text: string): string {
  return text.replace(unsafe, (character) => {
    const code = character.charCodeAt(0).toString(16).padStart(4, "0");
    return shortEscapes.get(character) ?? `\\u${code}`;
  });
}

/** Quotes one argument of a command that a message suggests. */
export function shellWord(word: string): string {
  return /^[\w+./:=@,-]+$/.test(word) ? word : `'${line(word).replaceAll("'", "'\\''")}'`;
}

/**
 * Describes an error that ends the process. A host quotes only the end of stderr, so a summary
 * follows the stack.
 */
export function lastWords(what: string, thrown: unknown): string {
  if (!(thrown instanceof Error)) {
    return line(`${what}: ${inspect(thrown, { breakLength: Infinity })}`);
  }
  const lines: string[] = [];
  const errors = new Set<unknown>([thrown]);
  for (const error of errors) {
    const [heading = "", ...frames] = linesOf(error);
    lines.push(error === thrown ? heading : `caused by ${heading}`, ...frames);
    for (const cause of causesOf(error)) {
      errors.add(cause);
    }
  }
  return [...lines, `${what}: ${thrown.message}`].map(line).join("\n");
}

/** Returns an error's heading, with any newlines that its message has, and then its frames. */
function linesOf(error: unknown): string[] {
  if (!(error instanceof Error)) {
    return [inspect(error, { breakLength: Infinity })];
  }
  const properties = Object.entries(error).filter(([key]) => !["name", "cause"].includes(key));
  const suffix = properties.length > 0 ? ` ${inspect(Object.fromEntries(properties), { breakLength: Infinity })}` : "";
  const afterMessage = (error.stack ?? "").replace(`: ${error.message}`, "");
  const frames = afterMessage.split("\n").filter((text) => text.startsWith("    at "));
  return [String(error) + suffix, ...frames];
}

function causesOf(error: unknown): unknown[] {
  if (error instanceof AggregateError) {
    return error.errors;
  }
  return error instanceof Error && error.cause !== undefined ? [error.cause] : [];
}
