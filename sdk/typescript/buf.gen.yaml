# Regenerates the runtime's own messages. Run it with: npm run generate
version: v2
clean: true
inputs:
  - directory: ../../proto
    paths: [../../proto/goplugin/wire]
plugins:
  - local: protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
