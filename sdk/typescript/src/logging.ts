// Turns the console's methods into records that a host reads with their levels.

import { format, inspect } from "node:util";

import { isPlainObject } from "./contents.js";
import type { Launch } from "./launch.js";
import { lastWords } from "./text.js";

/** The console's methods that have a level, with its number in Go's slog. */
const levels = { trace: -8, debug: -4, info: 0, warn: 4, error: 8 } as const;

type Level = keyof typeof levels;

/**
 * Replaces the console's methods that have a level. Those below the host's level do nothing.
 * console.log goes on printing to stdout.
 */
export function logToHost({ extended, logLevel }: Pick<Launch, "extended" | "logLevel">): void {
  // Neither kind of host parses a longer line.
  const maxLine = extended ? 1 << 20 : 64 << 10;
  // A foreign host names no level, and applies its own to the records that it reads.
  const lowest = /^-?\d+$/.test(logLevel) ? Number(logLevel) : levels.trace;
  for (const level of Object.keys(levels) as Level[]) {
    const log = (...args: unknown[]): void => {
      const parts = level === "trace" ? [format(...args), { stack: stackAbove(log) }] : args;
      process.stderr.write(formatRecord(level, parts, maxLine));
    };
    console[level] = levels[level] >= lowest ? log : () => undefined;
  }
}

function stackAbove(callee: () => void): string | undefined {
  const site: { stack?: string } = {};
  Error.captureStackTrace(site, callee);
  return site.stack?.replace(/^.*\n/, "");
}

/**
 * Ends the process after an exception that nothing handles, as Node does, but with the cause where
 * the host will quote it.
 */
export function reportCrashes(): void {
  process.on("uncaughtExceptionMonitor", (error, origin) => {
    if (process.listenerCount("uncaughtException") === 0 && !process.hasUncaughtExceptionCaptureCallback()) {
      const what = origin === "uncaughtException" ? "uncaught exception" : "unhandled rejection";
      process.stderr.write(`${lastWords(what, error)}\n`);
      process.exit(1);
    }
  });
}

/** Returns a line of hclog's JSON. A plain object after the message gives the attributes. */
export function formatRecord(level: Level, args: readonly unknown[], maxLine: number): string {
  const [first] = args;
  const last = args.at(-1);
  const consumed =
    typeof first === "string" ? (first.replaceAll("%%", "").match(/%[sdifjoOc]/g)?.length ?? 0) : Infinity;
  const hasAttributes = args.length > consumed + 1 && isPlainObject(last);
  const message = format(...(hasAttributes ? args.slice(0, -1) : args));
  // hashicorp/go-plugin wants exactly six fractional digits.
  const head = { "@level": level, "@timestamp": new Date().toISOString().replace("Z", "000Z") };
  const attributes = hasAttributes
    ? Object.keys(last)
        .map((key) => encodeAttribute(last, key))
        .join("")
    : "";
  const line = `${JSON.stringify({ ...head, "@message": message }).slice(0, -1)}${attributes}}\n`;
  if (Buffer.byteLength(line) < maxLine) {
    return line;
  }
  const size = maxLine / 16; // Escaping makes at most six bytes of one character.
  return `${JSON.stringify({ ...head, "@message": message.slice(0, size), truncated: attributes.slice(1, size) })}\n`;
}

function encodeAttribute(attributes: Record<string, unknown>, key: string): string {
  // hashicorp/go-plugin panics if an attribute displaces one of its own keys with a non-string.
  const name = JSON.stringify(/^@(level|message|timestamp)$/.test(key) ? `_${key}` : key);
  try {
    return `,${name}:${JSON.stringify(attributes[key], replace)}`;
  } catch {
    // The value has a cycle, or its toJSON or its getter has failed.
    const property = Object.getOwnPropertyDescriptor(attributes, key);
    return `,${name}:${JSON.stringify(property?.get ? "[Getter]" : inspect(property?.value))}`;
  }
}

/** Describes the values that JSON would drop, empty or refuse. */
function replace(_key: string, value: unknown): unknown {
  if (typeof value === "bigint") {
    return Number.isSafeInteger(Number(value)) ? Number(value) : value.toString();
  }
  const lost =
    ["undefined", "function", "symbol"].includes(typeof value) ||
    (typeof value === "number" && !Number.isFinite(value)) ||
    [Error, Map, Set, RegExp, Promise, ArrayBuffer].some((type) => value instanceof type);
  return lost ? inspect(value) : value;
}
