version: v2
inputs:
  - directory: proto
plugins:
  - local: [go, -C, ../.., tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, -C, ../../tools/grpc, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
  - local: [go, -C, ../.., tool, protoc-gen-goplugin]
    out: gen
    opt: paths=source_relative
