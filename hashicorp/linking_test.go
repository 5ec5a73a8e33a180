package hashicorp_test

import (
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestNoOtherPackageLinksTheirLibraries(t *testing.T) {
	const module = "github.com/goplugin/goplugin"
	listing := testtool.Run(t, testtool.Root(t), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}} `, "./...")
	listed := map[string]bool{}
	for line := range strings.Lines(listing) {
		path, deps, _ := strings.Cut(line, " ")
		listed[path] = true
		for _, library := range []string{"go-plugin", "go-hclog", "yamux"} {
			links := strings.Contains(deps, "github.com/hashicorp/"+library+" ")
			equal(t, path+" links "+library, links, path == module+"/hashicorp")
		}
	}
	equal(t, "the root and this package are listed", listed[module] && listed[module+"/hashicorp"], true)
}
