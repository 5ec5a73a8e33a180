version: v2
modules:
  - path: proto
  - path: examples/proto
  - path: internal/testplugin/proto
  - path: internal/behaviour/proto
lint:
  use:
    - BASIC
breaking:
  use:
    - FILE
