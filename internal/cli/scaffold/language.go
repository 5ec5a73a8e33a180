package scaffold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

// pluginLanguage is what differs between the projects. The templates read its exported fields.
type pluginLanguage struct {
	Name  string
	Tools []tool
	// Runtime is the interpreter that the plugin's manifest asks for.
	Runtime string
	// installed is what make fetches for the project.
	installed []string
}

// tool is a program that a project needs.
type tool struct {
	Program string
	// Advice says how to install the program. A Makefile repeats it within double quotes.
	Advice string
	// probe, if it is set, holds the arguments with which the program succeeds only if it is recent
	// enough.
	probe []string
}

var (
	goTool   = tool{Program: "go", Advice: "Install Go from https://go.dev/dl."}
	makeTool = tool{Program: "make", Advice: "Install it with apt install make, or on macOS with xcode-select --install."}
)

var languages = []pluginLanguage{
	{Name: "go", Tools: []tool{goTool}},
	{
		Name: "typescript", Runtime: "node >= 20",
		Tools: []tool{goTool, makeTool, {
			Program: "node", Advice: "Install Node 20 or later from https://nodejs.org, or with brew install node.",
			probe: []string{"-e", "process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)"},
		}, {
			Program: "npm", Advice: "It comes with Node from https://nodejs.org, or install it with apt install npm.",
		}},
		installed: []string{"plugin/goplugin.tgz", "plugin/node_modules"},
	},
	{
		Name: "python", Runtime: "python >= 3.11, < 3.16",
		Tools: []tool{goTool, makeTool, {
			Program: "python3", Advice: "Install Python 3.11 or later from https://www.python.org, or with apt install python3 or brew install python.",
			probe: []string{"-c", "import sys; sys.exit(sys.version_info < (3, 11))"},
		}, {
			Program: "protoc", Advice: "Install it with apt install protobuf-compiler or brew install protobuf.",
		}},
		installed: []string{"plugin/goplugin"},
	},
}

// Languages returns the names of the languages that a project's plugin can be in.
func Languages() (names []string) {
	for _, language := range languages {
		names = append(names, language.Name)
	}
	return names
}

// language returns the zero value for a name that [Project.Validate] refuses.
func (p Project) language() pluginLanguage {
	for _, language := range languages {
		if language.Name == cmp.Or(p.Language, "go") {
			return language
		}
	}
	return pluginLanguage{}
}

func (l pluginLanguage) isGo() bool { return l.Name == "go" }

// findTools names every program that is missing, so that the user can install them all at once.
func (l pluginLanguage) findTools(ctx context.Context) error {
	var faults []string
	for _, tool := range l.Tools {
		if path, err := exec.LookPath(tool.Program); err != nil {
			faults = append(faults, fmt.Sprintf("%s is not on PATH. %s", tool.Program, tool.Advice))
		} else if tool.probe != nil && exec.CommandContext(ctx, path, tool.probe...).Run() != nil {
			faults = append(faults, fmt.Sprintf("%s is too old, or does not run. %s", path, tool.Advice))
		}
	}
	if len(faults) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.New("the project needs more than is installed, so nothing was written:\n\t" + strings.Join(faults, "\n\t"))
}
