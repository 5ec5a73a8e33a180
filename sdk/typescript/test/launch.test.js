import assert from "node:assert/strict";
import { rmSync, statSync } from "node:fs";
import { test } from "node:test";

import { targetOf } from "../dist/host.js";
import { newIdentity } from "../dist/identity.js";
import { takeLaunch } from "../dist/launch.js";
import { makeDir } from "../dist/listen.js";
import { configure } from "../dist/options.js";
import { nameOfLifeline } from "../dist/parent.js";
import { Catalog } from "../dist/plan.js";
import { secure } from "../dist/security.js";

const nothing = takeLaunch({});

const binding = (typeName, family, version) => ({
  service: { typeName },
  protocol: { family, version, cookieKey: "COOKIE", cookieValue: family },
});

function plan(bindings, env) {
  const { protocol, served } = new Catalog(bindings, configure({}, nothing)).plan(takeLaunch(env), env);
  return [protocol.version, served.map(({ service }) => service.typeName)];
}

test("the launch's variables are not passed on, and an inherited token is ignored", () => {
  const env = { PLUGIN_CLIENT_CERT: "another host's", GOPLUGIN_HOST: "e3b0c44298fc1c14", PATH: "/bin" };
  assert.equal(takeLaunch(env).extended, false);
  assert.deepEqual(env, { PATH: "/bin" });
  assert.equal(takeLaunch({ GOPLUGIN_HOST: "e3b0c44298fc1c14" }).extended, true);
});

test("a plugin serves the highest shared version, and the services of other families", () => {
  const bindings = [binding("v10.Store", "store", 10), binding("v9.Store", "store", 9), binding("Extra", "extra", 1)];
  assert.deepEqual(plan(bindings, { COOKIE: "store", PLUGIN_PROTOCOL_VERSIONS: "9, 10,x" }), [
    10,
    ["v10.Store", "Extra"],
  ]);
  assert.deepEqual(plan(bindings, { COOKIE: "store", PLUGIN_PROTOCOL_VERSIONS: "11" }), [9, ["v9.Store", "Extra"]]);
  assert.deepEqual(plan(bindings, { GOPLUGIN_DEBUG: "1" }), [10, ["v10.Store", "v9.Store", "Extra"]]);
});

test("a plugin's descendant is not launched, unless a host has launched it", () => {
  const bindings = [binding("Store", "store", 1)];
  const env = { COOKIE: "store", PLUGIN_PROTOCOL_VERSIONS: "1" };
  takeLaunch(env);
  assert.throws(() => plan(bindings, { ...env }), /is a plugin: the program that it extends runs it/);
  assert.deepEqual(plan(bindings, { ...env, PLUGIN_PROTOCOL_VERSIONS: "1" }), [1, ["Store"]]);
});

test("a lifeline's inode is unsigned", () => assert.equal(nameOfLifeline(3, -2n), "3:18446744073709551614"));

test("bad bindings and options are refused by name", () => {
  assert.throws(() => plan([], {}), /nothing to serve/);
  assert.throws(
    () => plan([binding("Store", "store", 1), binding("Store", "store", 1)], {}),
    /Store is bound twice at version 1/,
  );
  assert.throws(() => configure({ onstart: assert.fail }, nothing), /no option onstart; the options are .*onStart/);
  assert.throws(() => configure({ maxMessageSize: 10 }, nothing), /maxMessageSize is 10/);
  assert.throws(() => configure({ gracePeriodMs: NaN }, nothing), /gracePeriodMs is NaN/);
  assert.throws(() => configure({ sentinels: { gone: new Error() } }, nothing), /sentinel gone must be a class/);
  assert.throws(() => configure({ sentinels: { gone: () => new Error() } }, nothing), /sentinel gone must be a class/);
  assert.throws(() => configure({ sentinels: { "": Error } }, nothing), /needs a name/);
  assert.throws(() => configure({ sentinels: new Map([["gone", Error]]) }, nothing), /must be a plain object/);
  assert.throws(
    () =>
      configure(
        {
          *onStart() {
            yield;
          },
        },
        nothing,
      ),
    /onStart .* no generator/,
  );
  assert.throws(() => configure({ requires: [{ service: "a" }] }, nothing), /generated Specs/);
  assert.throws(() => configure("name", nothing), /must be an object/);
});

test("a malformed certificate fails the launch", () =>
  assert.throws(() => secure("not PEM"), /PLUGIN_CLIENT_CERT is not a PEM certificate/));

test("a certificate is its own authority, for a server and a client on localhost", () => {
  const { key, certificate } = newIdentity();
  assert.ok(certificate.ca && certificate.checkIssued(certificate));
  assert.ok(certificate.verify(certificate.publicKey) && certificate.checkPrivateKey(key));
  assert.equal(certificate.subjectAltName, "DNS:localhost");
  assert.deepEqual(certificate.keyUsage, ["1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2"]);
  assert.equal(certificate.validFrom, "Jan  1 00:00:00 1970 GMT");
  assert.equal(certificate.validTo, "Dec 31 23:59:59 9999 GMT");
});

test("only a local address is accepted for the host", () => {
  assert.equal(targetOf({ network: "tcp", address: "localhost:80" }), "ipv4:127.0.0.1:80");
  assert.equal(targetOf({ network: "tcp", address: "[::1]:80" }), "ipv6:[::1]:80");
  for (const [network, address] of [
    ["tcp", "192.0.2.1:80"],
    ["tcp", "127.example.org:80"],
    ["tcp", "127.0.0.1:0"],
    ["unix", ""],
    ["udp", "127.0.0.1:80"],
  ]) {
    assert.throws(() => targetOf({ network, address }), /is not local/);
  }
});

test(
  "the socket's directory is private, and not where a socket cannot be",
  { skip: process.platform === "win32" },
  () => {
    for (const preferred of [`/tmp/${"long".repeat(30)}`, "/tmp/a|b", "/no/such/directory"]) {
      const dir = makeDir(preferred);
      const { mode } = statSync(dir);
      rmSync(dir, { recursive: true });
      assert.ok(!dir.startsWith(preferred), `${dir} is in ${preferred}`);
      assert.equal(mode & 0o777, 0o700);
    }
  },
);

test("an option of the wrong type is refused by name", () => {
  const wrong = {
    name: 1,
    version: 1,
    features: "a",
    requires: ["a"],
    onStart: Promise.resolve(),
    onShutdown: [1],
    sentinels: [Error],
  };
  for (const [key, value] of Object.entries({
    ...wrong,
    maxMessageSize: "2048",
    gracePeriodMs: "1",
    exitOnPanic: "no",
    outliveHost: 0,
  })) {
    assert.throws(() => configure({ [key]: value }, nothing), new RegExp(`serve: ${key} is [^]+; it must be `));
  }
  assert.equal(configure({ version: undefined }, nothing).version, "");
});
