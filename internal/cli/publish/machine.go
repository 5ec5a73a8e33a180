package publish

import (
	debugelf "debug/elf"
	"debug/macho"
	"debug/pe"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// machineCode is a program or a library among a plugin's files.
type machineCode struct {
	member
	format format
	// goos is set if the file says more of its system than its format does.
	goos string
	// processors has Go's names. It is empty if the file does not say, and then any will do.
	processors []string
}

var (
	elfProcessors = map[debugelf.Machine][]string{
		debugelf.EM_X86_64: {"amd64"}, debugelf.EM_AARCH64: {"arm64"},
		debugelf.EM_386: {"386"}, debugelf.EM_ARM: {"arm"},
		debugelf.EM_LOONGARCH: {"loong64"}, debugelf.EM_RISCV: {"riscv64"}, debugelf.EM_S390: {"s390x"},
		debugelf.EM_PPC64: {"ppc64", "ppc64le"}, debugelf.EM_MIPS: {"mips", "mipsle", "mips64", "mips64le"},
	}
	machOProcessors = map[macho.Cpu][]string{macho.CpuAmd64: {"amd64"}, macho.CpuArm64: {"arm64"}}
	peProcessors    = map[uint16][]string{
		pe.IMAGE_FILE_MACHINE_AMD64: {"amd64"}, pe.IMAGE_FILE_MACHINE_ARM64: {"arm64"},
		pe.IMAGE_FILE_MACHINE_I386: {"386"},
	}
	// alsoRuns has the other processors whose programs a platform can start.
	alsoRuns = map[string][]string{
		"linux_amd64": {"386"}, "linux_arm64": {"arm"}, "freebsd_amd64": {"386"}, "darwin_arm64": {"amd64"},
		"windows_amd64": {"386"}, "windows_arm64": {"amd64", "386"},
	}
)

// readMachineCode reports false for a script or data, and for an object file, which no system runs
// or loads by itself.
func readMachineCode(m member) (_ machineCode, ok bool) {
	code := machineCode{member: m, format: formatOf(m.path)}
	switch code.format {
	case elf:
		if file, err := debugelf.Open(m.path); err == nil {
			defer file.Close() //nolint:errcheck // The file is only read.
			code.processors = elfProcessors[file.Machine]
			if file.OSABI == debugelf.ELFOSABI_FREEBSD {
				code.goos = "freebsd"
			}
			return code, file.Type != debugelf.ET_REL
		}
	case machO:
		if file, err := macho.Open(m.path); err == nil {
			defer file.Close() //nolint:errcheck // The file is only read.
			code.processors = machOProcessors[file.Cpu]
			return code, file.Type != macho.TypeObj
		}
		if file, err := macho.OpenFat(m.path); err == nil {
			defer file.Close() //nolint:errcheck // The file is only read.
			for _, arch := range file.Arches {
				code.processors = append(code.processors, machOProcessors[arch.Cpu]...)
			}
		}
	case portableExecutable:
		if file, err := pe.Open(m.path); err == nil {
			defer file.Close() //nolint:errcheck // The file is only read.
			code.processors = peProcessors[file.Machine]
		}
	default:
		return code, false
	}
	return code, true
}

// fits reports whether the code works on a platform. A platform can start some programs for other
// processors, but its own interpreters load no such library.
func (c machineCode) fits(platform string, orEmulated bool) bool {
	goos, goarch, _ := strings.Cut(platform, "_")
	works := func(processor string) bool {
		return processor == goarch || orEmulated && slices.Contains(alsoRuns[platform], processor)
	}
	return c.format.runsOn(goos) && (c.goos == "" || c.goos == goos) &&
		(len(c.processors) == 0 || slices.ContainsFunc(c.processors, works))
}

func (c machineCode) describe() string {
	system := map[format]string{elf: "Linux", machO: "macOS", portableExecutable: "Windows"}[c.format]
	if c.goos != "" {
		system = c.goos
	}
	if len(c.processors) == 0 {
		return system
	}
	return system + " on " + strings.Join(c.processors, " or ")
}

var (
	word         = regexp.MustCompile(`[a-z][a-z0-9]*`)
	platformWord = regexp.MustCompile(`^(linux|darwin|macos|osx|win(32|dows)?|freebsd|` +
		`x86|x64|ia32|amd64|arm.*|aarch64|gnu|glibc|musl|msvc|universal2?)$`)
)

// library returns what the builds of one library for different platforms have in common: the first
// word of the file's name that is not about a platform.
func (c machineCode) library() string {
	for _, part := range word.FindAllString(strings.ToLower(path.Base(c.name)), -1) {
		if !platformWord.MatchString(part) {
			return strings.TrimPrefix(part, "lib")
		}
	}
	return ""
}

// findMachineCode takes from Windows's files only the modules of Python and Node. Portable packages
// such as pip carry Windows's programs, and never run them elsewhere.
func findMachineCode(members []member) (found []machineCode) {
	for _, m := range members {
		if !m.mode.IsRegular() {
			continue
		}
		code, ok := readMachineCode(m)
		isModule := slices.Contains([]string{".pyd", ".node"}, path.Ext(m.name))
		if ok && (code.format != portableExecutable || isModule) {
			found = append(found, code)
		}
	}
	return found
}

// checkMachineCode refuses a library that the platform cannot load, unless the same library is also
// there in a build that it can. Many of npm's packages carry a build for each platform.
func (t *tree) checkMachineCode(r *Request, platform string, programIsNative bool) error {
	usable := map[string]bool{}
	for _, code := range t.machineCode {
		if code.fits(platform, programIsNative) {
			usable[code.library()] = true
		}
	}
	for _, code := range t.machineCode {
		if !usable[code.library()] && !r.includes(code.name) {
			return invalid("%s is machine code for %s, so it does not work on %s; "+
				"install the dependencies for that platform, or check --platform; "+
				"if the plugin does not need the file there, pass --include %s",
				code.path, code.describe(), platform, plaintext.ShellWord(code.name))
		}
	}
	return nil
}
