package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// mayBeEmpty are the flags for which an empty value has a meaning.
var mayBeEmpty = []string{"prefix", "arg"}

// likeLists are the flags that take one value, although a user may expect each of several to count.
// Of any other flag the last value wins, so that an alias can be overridden.
var likeLists = []string{"dir", "key", "sign-key", "against"}

// checkCommandLine refuses what would otherwise be ignored: an empty value, which an unset variable
// leaves in a script, and a second value for one of [likeLists].
func checkCommandLine(cmd *cobra.Command, args, operands []string) error {
	if cmd.DisableFlagParsing {
		return nil // A shell is asking how to complete a line that is unfinished.
	}
	for i, operand := range operands {
		if strings.TrimSpace(operand) == "" {
			return fmt.Errorf("argument %d is empty; give it a value, or leave it out", i+1)
		}
	}
	given := map[string]string{}
	return cmd.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		earlier, repeated := given[flag.Name]
		given[flag.Name] = value
		_, isList := flag.Value.(pflag.SliceValue)
		// Neither error has the value, which may be a secret.
		switch {
		case strings.TrimSpace(value) == "" && !slices.Contains(mayBeEmpty, flag.Name):
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		case repeated && !isList && value != earlier && slices.Contains(likeLists, flag.Name):
			return fmt.Errorf("--%s is given twice, and takes only one value", flag.Name)
		}
		return nil
	})
}
