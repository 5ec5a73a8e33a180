module github.com/goplugin/goplugin

go 1.26.0

require (
	github.com/Masterminds/semver/v3 v3.4.0
	github.com/moby/sys/atomicwriter v0.1.0
	github.com/spf13/cobra v1.7.0
	go.uber.org/goleak v1.3.0
	golang.org/x/mod v0.41.0
	golang.org/x/net v0.60.0
	golang.org/x/sync v0.23.0
	golang.org/x/sys v0.48.0
	golang.org/x/term v0.46.0
	golang.org/x/text v0.42.0
	golang.org/x/tools v0.49.0
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260817212433-ac3dfec99bb1
	google.golang.org/grpc v1.85.0
	google.golang.org/protobuf v1.36.12
	pgregory.net/rapid v1.1.0
)

require (
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/moby/sys/sequential v0.6.0 // indirect
	github.com/spf13/pflag v1.0.5 // indirect
)

tool (
	github.com/goplugin/goplugin/cmd/protoc-gen-goplugin
	google.golang.org/protobuf/cmd/protoc-gen-go
)
