package main

import (
	"os/exec"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestProtocShowsAPythonClash(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.write("greet.py", "")
	p.write("greet/v1/greet.proto", `syntax = "proto3"; package greet.v1; service Greeter {}`)
	protoc := exec.CommandContext(t.Context(), testtool.Require(t, "protoc"),
		"--plugin=protoc-gen-goplugin="+testtool.Generator(t), "--goplugin_out=lang=python:.", "greet/v1/greet.proto")
	protoc.Dir = p.dir
	printed, err := protoc.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, printed)
	}
	checkContains(t, string(printed), "warning: greet/v1/greet.proto: Python cannot import", "rename the script")
}
