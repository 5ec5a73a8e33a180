# Regenerates the committed code. Each file lands where its go_package says.
version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=github.com/goplugin/goplugin
  - local: [go, tool, protoc-gen-goplugin]
    out: .
    opt: module=github.com/goplugin/goplugin
