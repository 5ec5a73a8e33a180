// A dependency that prints when it is imported, before the runtime is.

process.stdout.write("printed before the runtime was imported, with no newline");
