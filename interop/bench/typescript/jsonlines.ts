// What one would write without goplugin: a script that answers each line of JSON on its standard
// input with a line on its standard output.

import { createInterface } from "node:readline";

interface Request {
  id: number;
  method: string;
  params: unknown;
}

const methods = new Map([["echo", (params: unknown): unknown => params]]);

function answer({ id, method, params }: Request): object {
  const handler = methods.get(method);
  return handler ? { id, result: handler(params) } : { id, error: `there is no method ${method}` };
}

createInterface({ input: process.stdin }).on("line", (line) => {
  process.stdout.write(`${JSON.stringify(answer(JSON.parse(line) as Request))}\n`);
});
