// Before Node imports a CommonJS package, it scans the package's source for exports, which for the
// X.509 library takes a tenth of a launch. A require needs no scan, so the library comes through
// this small module.

/* eslint-disable @typescript-eslint/no-require-imports */

require("reflect-metadata"); // The X.509 library needs it to be loaded first.
import x509 = require("@peculiar/x509");

export = x509;
