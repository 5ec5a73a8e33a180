package source

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// No request is made here.
func TestWhereGitHubsAPIIs(t *testing.T) {
	t.Setenv("GITHUB_SERVER_URL", "https://git.example.com")
	for address, want := range map[string]string{
		"github.com/a/b": "github+https://github.com", "git.example.com/a/b": "github+https://git.example.com", "example.com/a/b": "registry",
	} {
		if got := Default(address); got != want {
			t.Errorf("the source of %s is %s, want %s", address, got, want)
		}
	}
	for host, want := range map[string]string{
		"github.com": "https://api.github.com/", "acme.ghe.com": "https://api.acme.ghe.com/", "api.example.com:8443": "https://api.example.com:8443/api/v3",
	} {
		if got := apiOf(&url.URL{Scheme: "https", Host: host}).String(); got != want {
			t.Errorf("the API of %s is at %s, want %s", host, got, want)
		}
	}
	for location, want := range map[string]string{
		"github+https://example.com/a/b": "only the server", "github+http://example.com": "loopback", "github+https://a:b@example.com": "password",
	} {
		if err := Check(location); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Check(%s) = %v, want an error that says %q", location, err, want)
		}
	}
}

func assetsNamed(names string) (assets []asset) {
	for _, name := range slices.Sorted(strings.FieldsSeq(names)) {
		assets = append(assets, asset{Name: name})
	}
	return assets
}

func TestWhichAssetIsTaken(t *testing.T) {
	for _, test := range []struct{ platform, want, others string }{
		{"linux_amd64", "p_1.2.0_linux_amd64.tar.gz", "p_1.2.0_linux_amd64v3.tar.gz p_1.2.0_linux_amd64 p_1.2.0_linux_amd64.rpm"},
		{"linux_amd64", "p_linux_amd64.zip", "p-cli_linux_amd64.zip a_linux_amd64.zip"},
		{"linux_amd64", "other_v1.2.0_Linux_64bit.tar.gz", "other_1.1.0_linux_amd64.zip"},
		{"linux_386", "p_Linux_i386.tar.gz", "p_Linux_x86_64.tar.gz"},
		{"linux_arm", "p_linux_armv6.tar.gz", "p_linux_armv7.tar.gz p_linux_arm64.tar.gz"},
		{"linux_arm64", "p_linux_arm64_v8.0.tar.gz", "p_linux_armv7.tar.gz"},
		{"linux_mipsle", "p_linux_mipsle_hardfloat.tar.gz", "p_linux_mips_hardfloat.tar.gz"},
		{"darwin_arm64", "p_darwin_arm64.zip", "p_darwin_all.zip"},
		{"darwin_amd64", "p_darwin_all.zip", "p_darwin_arm64.zip"},
		{"windows_amd64", "p-windows-x86_64.exe", "p-windows-x86.exe p-windows-x86_64.msi"},
	} {
		_, builds, err := chooseBuilds(assetsNamed(test.want+" "+test.others), "1.2.0", "p")
		index := slices.IndexFunc(builds, func(b build) bool { return b.platform == test.platform })
		if index < 0 || builds[index].Name != test.want {
			t.Errorf("for %s, got the builds %v, %v, want %s first", test.platform, builds, err, test.want)
		}
	}
	for names, want := range map[string]string{"a_linux_amd64.zip b_linux_amd64.zip": `"a, b"`, "p_1.2.0-rc1_linux_amd64.zip": "p_1.2.0-rc1"} {
		if _, _, err := chooseBuilds(assetsNamed(names), "1.2.0", "p"); !errors.Is(err, ErrNotFound) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("among %s, got the error %v, want one that says %s", names, err, want)
		}
	}
	const want = "p_1.2.0_checksums.txt"
	got := sumsNames(assetsNamed(want+" a_checksums.txt checksums_linux.txt checksums.txt.sig checksum_linux_amd64"), "p")
	if !slices.Equal(got, []string{want, "a_checksums.txt", "checksums_linux.txt"}) {
		t.Errorf("the sums are in %s, want %s first, and two more", got, want)
	}
}
