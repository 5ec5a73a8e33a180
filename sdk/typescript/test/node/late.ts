// A dependency that prints when it is imported, after the runtime is.

console.log("1|1|tcp|printed after the runtime was imported|grpc");
console.warn("logged at import time", { count: 3n });
