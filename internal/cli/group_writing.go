package cli

import "github.com/spf13/cobra"

// writingCommands are for the author of a plugin or of a host.
func (a *app) writingCommands() []*cobra.Command {
	return []*cobra.Command{a.initCommand(), a.wrapCommand(), a.inspectCommand(), a.callCommand(), a.checkCommand()}
}
