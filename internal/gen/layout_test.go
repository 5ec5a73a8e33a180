package gen

import (
	"strings"
	"testing"
)

func TestOutputPaths(t *testing.T) {
	for _, c := range []struct{ proto, goPackage, parameter, wantPath, wantPackage string }{
		{"greet/v1/greet.proto", "x.io/greet/v1;greetv1", "", "x.io/greet/v1/greetv1plugin/greet_goplugin.pb.go", "greetv1plugin"},
		{"greet/v1/greet.proto", "x.io/g;greetv1", "paths=source_relative", "greet/v1/greetv1plugin/greet_goplugin.pb.go", "greetv1plugin"},
		{"a.proto", "x.io/g", "module=x.io", "g/gplugin/a_goplugin.pb.go", "gplugin"},
		{"a.proto", "x.io/g", "Ma.proto=y.io/h;hpb", "y.io/h/hpbplugin/a_goplugin.pb.go", "hpbplugin"},
		{"a.proto", "x.io/g", "package_suffix=rpc", "x.io/g/grpc/a_goplugin.pb.go", "grpc"},
		{"a.proto", "x.io/g", "package_suffix", "x.io/g/a_goplugin.pb.go", "g"},
		{"a.proto", "./;main", "package_suffix=", "a_goplugin.pb.go", "main"},
		{"a.proto", "x.io/g", "out_package=y.io/my-out,module=y.io", "my-out/a_goplugin.pb.go", "my_out"},
		{"d/a.proto", "x.io/g", "out_package=y.io/out;named,paths=source_relative", "a_goplugin.pb.go", "named"},
		{"a.proto", "x.io/g;gpb", "out_package=x.io/g", "x.io/g/a_goplugin.pb.go", "gpb"},
		{"a.proto", "x.io/type", "", "x.io/type/typeplugin/a_goplugin.pb.go", "typeplugin"},
		{"a.proto", "x.io/3d", "", "x.io/3d/x3dplugin/a_goplugin.pb.go", "x3dplugin"},
		{"_a.proto", "x.io/g", "", "x.io/g/gplugin/x_a_goplugin.pb.go", "gplugin"},
		{".a.proto", "x.io/g", "", "x.io/g/gplugin/x_a_goplugin.pb.go", "gplugin"},
		{"a_linux.v1.proto", "x.io/g", "", "x.io/g/gplugin/a_linux_v1_goplugin.pb.go", "gplugin"},
		{"my café (2).proto", "x.io/g", "", "x.io/g/gplugin/my_café__2__goplugin.pb.go", "gplugin"},
	} {
		t.Run(c.proto+" "+c.parameter, func(t *testing.T) {
			files := mustGenerate(t, newRequest(c.parameter, protoFile(t, c.proto, "a", c.goPackage, serviceText("S", "Get"))))
			if len(files) != 1 || !strings.Contains(files[c.wantPath], "\npackage "+c.wantPackage+"\n") {
				t.Errorf("want only %s, in package %s; got %q", c.wantPath, c.wantPackage, files)
			}
		})
	}
}

func TestNoServiceNoFile(t *testing.T) {
	skipped := `service { name: "S" options { [goplugin.v1.service] { skip: true } } }`
	files := mustGenerate(t, newRequest("", protoFile(t, "a.proto", "a", "x.io/a", ""), protoFile(t, "b.proto", "b", "x.io/b", skipped)))
	if len(files) > 0 {
		t.Errorf("got %q, want no file", files)
	}
}

func TestOwnPackageIsLinkedIfGoBuildsIt(t *testing.T) {
	for name, want := range map[string]bool{"a.proto": true, "a_test.proto": true, "_a.proto": false, "a_windows.proto": false, "a_linux.proto": false} {
		for _, content := range mustGenerate(t, newRequest("", protoFile(t, name, "a", "x.io/a", serviceText("S")))) {
			if got := strings.Contains(content, `_ "x.io/a"`); got != want {
				t.Errorf("%s: blank import is %t, want %t", name, got, want)
			}
		}
	}
}
