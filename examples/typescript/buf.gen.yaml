version: v2
inputs:
  - directory: ../proto
plugins:
  - local: protoc-gen-es
    out: gen
    opt: [target=ts, import_extension=js]
    include_imports: true
  - local: [go, tool, protoc-gen-goplugin]
    out: gen
    opt: lang=typescript
