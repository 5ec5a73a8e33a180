// npm nests a second copy of this package when two dependents want different versions. The copies
// must agree on what a process has only one of.

/**
 * Returns the value that the first copy to ask for a name has made. Copies of every release share
 * these values, so a value's shape may only grow.
 */
export function shared<T>(name: string, make: () => T): T {
  const key = Symbol.for(`goplugin.${name}`);
  if (!(key in globalThis)) {
    Object.defineProperty(globalThis, key, { value: make() });
  }
  return Reflect.get(globalThis, key) as T;
}
