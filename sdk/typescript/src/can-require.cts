// Reports whether this CommonJS module can load Node's own modules. See bundled.ts.

function canRequire(): boolean {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports
    require("node:module");
    return true;
  } catch {
    return false;
  }
}

export = canRequire;
