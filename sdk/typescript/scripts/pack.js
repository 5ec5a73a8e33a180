// Builds the package's tarball, and prints its path. It writes nothing beside the sources.
//
//   node scripts/pack.js DIR [VERSION]

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const [destination, version] = process.argv.slice(2);
if (destination === undefined) {
  console.error("usage: node pack.js DIR [VERSION]");
  process.exit(2);
}

const sdk = fileURLToPath(new URL("..", import.meta.url));
const work = mkdtempSync(join(tmpdir(), "goplugin-pack"));

/**
 * @param {string[]} args
 * @returns {string} What npm printed.
 */
function npm(...args) {
  // On Windows npm is a batch file, which only a shell can run.
  return execFileSync("npm", [...args, "--loglevel=error"], { cwd: work, encoding: "utf8", shell: process.platform === "win32" });
}

try {
  for (const name of ["package.json", "package-lock.json", "tsconfig.json", "README.md", "LICENSE", "src"]) {
    cpSync(join(sdk, name), join(work, name), { recursive: true });
  }
  // Sources from Go's module cache are read-only, and so are their copies.
  for (const name of readdirSync(work, { recursive: true, encoding: "utf8" })) {
    chmodSync(join(work, name), /^src(?!.*\.c?ts$)/.test(name) ? 0o755 : 0o644);
  }
  if (existsSync(join(sdk, "node_modules", "typescript"))) {
    symlinkSync(join(sdk, "node_modules"), join(work, "node_modules"), "junction");
  } else {
    npm("ci", "--ignore-scripts", "--no-audit", "--no-fund");
  }
  execFileSync(process.execPath, [join("node_modules", "typescript", "bin", "tsc")], { cwd: work, stdio: ["ignore", 2, 2] });

  /** @type {unknown} */
  const manifest = JSON.parse(readFileSync(join(work, "package.json"), "utf8"));
  const changes = { scripts: undefined, devDependencies: undefined, ...(version && { version: version.replace(/^v/, "") }) };
  writeFileSync(join(work, "package.json"), `${JSON.stringify(Object.assign({}, manifest, changes), null, 2)}\n`);
  const tarball = npm("pack").trim();
  mkdirSync(destination, { recursive: true });
  cpSync(join(work, tarball), join(destination, tarball));
  console.log(resolve(destination, tarball));
} finally {
  rmSync(work, { recursive: true, force: true });
}
