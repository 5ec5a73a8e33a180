// Before Node imports a CommonJS package, it scans the package's source for exports, which for the
// ASN.1 library takes twice as long as loading it. A require needs no scan, so the library comes
// through this small module.

// eslint-disable-next-line @typescript-eslint/no-require-imports
import asn1 = require("asn1js");

export = asn1;
