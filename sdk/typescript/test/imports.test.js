import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import typescript from "typescript";

const source = new URL("../src/", import.meta.url);

/** Returns the modules of each module's imports, which include those of types and dynamic ones. */
function readImports() {
  const names = readdirSync(source, { recursive: true }).filter((name) => /\.c?ts$/.test(name));
  const importsOf = (name) =>
    typescript
      .preProcessFile(readFileSync(new URL(name, source), "utf8"))
      .importedFiles.map(({ fileName }) => join(dirname(name), fileName).replace(/js$/, "ts"))
      .filter((imported) => names.includes(imported));
  return new Map(names.map((name) => [name, importsOf(name)]));
}

function findCircle(imports, name, path = [], cleared = new Set()) {
  if (path.includes(name)) {
    return [...path.slice(path.indexOf(name)), name];
  }
  for (const imported of cleared.has(name) ? [] : imports.get(name)) {
    const circle = findCircle(imports, imported, [...path, name], cleared);
    if (circle) {
      return circle;
    }
  }
  cleared.add(name);
}

// esbuild runs the modules that a dynamic import leads to lazily, and has then left some of
// protobuf-es's unrun. Such a module could also have been replaced on disk since the launch.
test("only Node's own modules are imported dynamically", () => {
  for (const name of readImports().keys()) {
    assert.doesNotMatch(readFileSync(new URL(name, source), "utf8"), /\bimport\((?!"node:)/, name);
  }
});

test("no module imports itself through others", () => {
  const imports = readImports();
  for (const name of imports.keys()) {
    assert.equal(findCircle(imports, name)?.join(" -> "), undefined);
  }
  imports.get("errors.ts").push("table.ts");
  assert.ok(findCircle(imports, "index.ts"), "the search misses a circle");
});
