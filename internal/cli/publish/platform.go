package publish

import (
	"slices"
	"strings"
)

// unixPlatforms are the default for a script. Windows runs only an .exe as a plugin.
var unixPlatforms = []string{"darwin_amd64", "darwin_arm64", "linux_amd64", "linux_arm64"}

// goPlatforms are the default for a Go package.
var goPlatforms = append(slices.Clone(unixPlatforms), "windows_amd64")

// A host is a Go program, so it asks for a platform by one of Go's names.
var (
	systems       = strings.Fields("aix android darwin dragonfly freebsd illumos ios linux netbsd openbsd plan9 solaris windows")
	architectures = strings.Fields("386 amd64 arm arm64 loong64 mips mips64 mips64le mipsle ppc64 ppc64le riscv64 s390x")
)

// isPlatform is strict, because a release for a misspelled platform could be neither installed nor
// corrected.
func isPlatform(text string) bool {
	goos, goarch, _ := strings.Cut(text, "_")
	return slices.Contains(systems, goos) && slices.Contains(architectures, goarch)
}
