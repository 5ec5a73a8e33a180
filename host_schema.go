package goplugin

import (
	"fmt"
	"strings"
)

// WithStrictSchema fails a launch, a restart or a reload with a *[SchemaError] if the plugin was built from a
// .proto that conflicts with the host's on the wire, as when a field has another number. By default each
// conflict is logged as a warning. Foreign plugins, and those from releases without this option, are not compared.
func WithStrictSchema() LaunchOption {
	return launchOption(func(c *launchConfig) { c.host.StrictSchema = true })
}

// SchemaError is the cause of a [LaunchError] under [WithStrictSchema].
type SchemaError struct {
	Plugin string
	// Conflicts has a sentence for each, which names the field or the method, and its form on each side.
	Conflicts []string
}

func (e *SchemaError) Error() string {
	return fmt.Sprintf("the schema of plugin %s conflicts with the host's; build both from compatible .proto files:\n\t%s",
		e.Plugin, strings.Join(e.Conflicts, "\n\t"))
}
