//go:build unix

package publish

import (
	debugelf "debug/elf"
	"debug/macho"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestMachineCodeMustFitItsPlatform(t *testing.T) {
	encode := func(header any) string {
		encoded, err := binary.Append(nil, binary.LittleEndian, header)
		must(t, err)
		return string(encoded) + strings.Repeat("\x00", 8)
	}
	forLinux := func(machine debugelf.Machine, kind debugelf.Type) string {
		return encode(debugelf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(kind), Machine: uint16(machine), Version: 1})
	}
	forMac := func(cpu macho.Cpu) string {
		return encode(macho.FileHeader{Magic: macho.Magic64, Cpu: cpu, Type: macho.TypeBundle})
	}
	linux, linuxARM := forLinux(debugelf.EM_X86_64, debugelf.ET_DYN), forLinux(debugelf.EM_AARCH64, debugelf.ET_DYN)
	mac, intelMac := forMac(macho.CpuArm64), forMac(macho.CpuAmd64)
	for name, test := range map[string]struct {
		files             files
		platform, include string
		want              string
	}{
		"Linux's library on macOS":       {files{"lib/_speed.so": linux}, "darwin_arm64", "", "_speed.so is machine code for Linux on amd64"},
		"macOS's library on Linux":       {files{"addon.node": mac}, "linux_arm64", "", "for macOS on arm64"},
		"Windows's module on Linux":      {files{"_speed.pyd": "MZ"}, "linux_amd64", "", "for Windows"},
		"another processor":              {files{"_speed.so": linux}, "linux_arm64", "", "does not work on linux_arm64"},
		"another processor on macOS":     {files{"_speed.so": intelMac}, "darwin_arm64", "", "for macOS on amd64"},
		"one library of two":             {files{"_a.so": mac, "_b.so": linux}, "darwin_arm64", "", "_b.so is machine code"},
		"beside a native program":        {files{"acme-store*": mac, "libz.so": linux}, "darwin_arm64", "", "libz.so is machine code"},
		"a program for another Mac":      {files{"acme-store*": mac}, "darwin_amd64", "", "does not run on darwin_amd64"},
		"a program for RISC-V":           {files{"acme-store*": forLinux(debugelf.EM_RISCV, debugelf.ET_EXEC)}, "linux_amd64", "", "does not run on"},
		"the right library":              {files{"_speed.so": linuxARM}, "linux_arm64", "", ""},
		"a program that macOS emulates":  {files{"acme-store*": intelMac, "libz.dylib": intelMac}, "darwin_arm64", "", ""},
		"a build in each directory":      {files{"linux-x64/node.napi.node": linux, "darwin-arm64/node.napi.node": mac}, "darwin_arm64", "", ""},
		"a build under each name":        {files{"sharp-linux-x64.node": linux, "sharp-darwin-arm64.node": mac, "sharp-win32-x64.node": "MZ"}, "linux_amd64", "", ""},
		"pip's launchers, and an object": {files{"t64.exe": "MZ", "probe.o": forLinux(debugelf.EM_BPF, debugelf.ET_REL)}, "darwin_arm64", "", ""},
		"a program for other machines":   {files{"agents/agent*": linux}, "darwin_arm64", "agents", ""},
	} {
		t.Run(name, func(t *testing.T) {
			source := files{"acme-store*": shellScript}
			maps.Copy(source, test.files)
			r := newRequest(t, source, test.platform)
			r.Include = strings.Fields(test.include)
			if _, err := r.Publish(t.Context()); test.want == "" {
				must(t, err)
			} else {
				wantError(t, err, test.want)
			}
		})
	}
	_, err := newRequest(t, files{"darwin_arm64/acme-store*": shellScript, "darwin_arm64/_speed.so": linux}).Publish(t.Context())
	wantError(t, err, "does not work on darwin_arm64")
}

func TestPythonUsesPublishedBytecode(t *testing.T) {
	python := testtool.Python(t)
	r := newRequest(t, files{"acme-store*": shellScript, "lib/fresh.py": "VALUE = 'fresh'\n", "empty.py": "", "edited.py": "VALUE = 1\n"}, "linux_amd64")
	t.Setenv("SOURCE_DATE_EPOCH", "") // With a value, Python would write no dates itself.
	testtool.Run(t, r.Path, python, "-m", "compileall", "-q", ".")
	must(t, os.WriteFile(filepath.Join(r.Path, "edited.py"), []byte("VALUE = 'edited'\n"), 0o644))
	result, installed := mustPublish(t, r), t.TempDir()
	_, err := archive.Unpack(t.Context(), filepath.Join(result.Location, result.Archives[0].Name), installed)
	must(t, err)
	for _, name := range []string{"lib/fresh.py", "empty.py"} {
		must(t, os.Chtimes(filepath.Join(installed, name), memberTime, memberTime))
	}
	const program = `
import os, sys
sys.addaudithook(lambda event, args: event == "compile" and print("compiled", os.path.basename(args[1])))
import lib.fresh, empty, edited
print(lib.fresh.VALUE, edited.VALUE)`
	wantOutput := func(want string) {
		t.Helper()
		if got := strings.TrimSpace(testtool.Run(t, installed, python, "-B", "-c", program)); got != want {
			t.Errorf("Python printed %q, want %q", got, want)
		}
	}
	wantOutput("compiled edited.py\nfresh edited")
	must(t, os.WriteFile(filepath.Join(installed, "lib/fresh.py"), []byte("VALUE = 'newer'\n"), 0o644))
	wantOutput("compiled fresh.py\ncompiled edited.py\nnewer edited")
}

// Python uses these rounds up to 3.10, and the test above covers only the Python at hand.
func TestSipHash24(t *testing.T) {
	if got, want := sipHash(0, nil, 2, 4), uint64(0x1e924b9d737700d7); got != want {
		t.Errorf("the hash is %x, want %x", got, want)
	}
}
