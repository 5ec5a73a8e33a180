package gen

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// BenchmarkGenerator runs protoc-gen-goplugin and protoc-gen-go-grpc in turn,
// as processes, on the same request. Each service has one RPC of each kind.
// The ratios are ours over theirs, in elapsed time and in processor time.
func BenchmarkGenerator(b *testing.B) {
	ours, theirs := testtool.Generator(b), testtool.ProtocGenGoGRPC(b)
	for _, services := range []int{100, 1000} {
		for _, files := range []int{1, services} {
			b.Run(fmt.Sprintf("services=%d/files=%d", services, files), func(b *testing.B) {
				request, err := proto.Marshal(largeRequest(b, files, services/files))
				if err != nil {
					b.Fatal(err)
				}
				var our, their cost
				for b.Loop() {
					our.add(b, ours, request, files)
					their.add(b, theirs, request, files)
				}
				b.ReportMetric(0, "ns/op") // The sum of the two means nothing.
				b.ReportMetric(our.elapsed.Seconds()*1000/float64(b.N), "goplugin-ms")
				b.ReportMetric(their.elapsed.Seconds()*1000/float64(b.N), "grpc-ms")
				b.ReportMetric(our.elapsed.Seconds()/their.elapsed.Seconds(), "ratio")
				b.ReportMetric(our.cpu.Seconds()/their.cpu.Seconds(), "cpu-ratio")
			})
		}
	}
}

type cost struct{ elapsed, cpu time.Duration }

func (c *cost) add(b *testing.B, generator string, request []byte, wantFiles int) {
	cmd := exec.Command(generator)
	cmd.Stdin = bytes.NewReader(request)
	start := time.Now()
	out, err := cmd.Output()
	if err != nil {
		b.Fatal(err)
	}
	c.elapsed += time.Since(start)
	c.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()

	resp := new(pluginpb.CodeGeneratorResponse)
	if err := proto.Unmarshal(out, resp); err != nil || len(resp.GetFile()) != wantFiles {
		b.Fatalf("%s wrote %d files, want %d: %v %s", generator, len(resp.GetFile()), wantFiles, err, resp.GetError())
	}
}

func largeRequest(t testing.TB, files, servicesPerFile int) *pluginpb.CodeGeneratorRequest {
	var descriptors []*descriptorpb.FileDescriptorProto
	for i := range files {
		var text strings.Builder
		for j := range servicesPerFile {
			text.WriteString(serviceText(fmt.Sprint("Store", j), "Get", "List", "Put", "Sync"))
		}
		name := fmt.Sprint("store", i)
		file := protoFile(t, name+".proto", "bench."+name+".v1", "example.com/bench/"+name, text.String())
		file.SourceCodeInfo = new(descriptorpb.SourceCodeInfo)
		for j, service := range file.GetService() {
			addComment(file, " A store keeps items under keys.\n", 6, int32(j))
			for k, rpc := range service.GetMethod() {
				rpc.ServerStreaming, rpc.ClientStreaming = new(k&1 != 0), new(k&2 != 0)
				addComment(file, " This RPC does one thing to the items.\n", 6, int32(j), 2, int32(k))
			}
		}
		descriptors = append(descriptors, file)
	}
	return newRequest("", descriptors...)
}

func addComment(file *descriptorpb.FileDescriptorProto, text string, path ...int32) {
	file.SourceCodeInfo.Location = append(file.SourceCodeInfo.Location,
		&descriptorpb.SourceCodeInfo_Location{Path: path, Span: []int32{0, 0, 0}, LeadingComments: &text})
}
