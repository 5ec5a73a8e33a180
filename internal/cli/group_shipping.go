package cli

import "github.com/spf13/cobra"

// shippingCommands are for whoever brings finished plugins to a host's machine.
func (a *app) shippingCommands() []*cobra.Command {
	return []*cobra.Command{
		a.publishCommand(), a.showCommand(), a.installCommand(), a.listCommand(), a.removeCommand(), a.lockCommand(),
	}
}
