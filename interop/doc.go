// Package interop tests goplugin against the programs that it must work with:
// hashicorp/go-plugin, OpenTofu and Terraform providers, Pulumi, a Python
// plugin, OpenTelemetry and protoc-gen-go-grpc's stubs.
//
// It is a module of its own so that goplugin's users inherit none of them.
package interop
