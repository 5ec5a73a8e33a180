// Checks options as the program runs. The compiler sees no JavaScript, and no parsed file.

import { inspect, types } from "node:util";

import { isObject } from "./contents.js";
import { UsageError } from "./errors.js";

/** What an option must be, in words and as a test. */
export type Rule = readonly [want: string, holds: (value: unknown) => boolean];

/** Calling a generator function runs none of its code, so it cannot stand for a callback. */
export const isCallback = (value: unknown): boolean => typeof value === "function" && !types.isGeneratorFunction(value);

export const callbackRule: Rule = ["a function", isCallback];
export const signalRule: Rule = ["an AbortSignal", (value) => isObject(value) && "aborted" in value];

/** Fails for an option that is unknown, or breaks its rule. The message starts with who. */
export function checkOptions(who: string, options: unknown, rules: Readonly<Record<string, Rule>>): void {
  if (!isObject(options) || Array.isArray(options)) {
    throw new UsageError(`${who}: the options are ${inspect(options, { depth: 0 })}; they must be an object`);
  }
  for (const [key, value] of Object.entries(options)) {
    const rule = Object.hasOwn(rules, key) ? rules[key] : undefined;
    if (!rule) {
      throw new UsageError(`${who}: there is no option ${key}; the options are ${Object.keys(rules).join(", ")}`);
    }
    const [want, holds] = rule;
    if (value !== undefined && value !== null && !holds(value)) {
      throw new UsageError(`${who}: ${key} is ${inspect(value, { depth: 0 })}; it must be ${want}`);
    }
  }
}
