package cli

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// notBuiltWith matches the runtime's answer to a call of a method that it does not serve.
var notBuiltWith = regexp.MustCompile(`\S+ was not built with /?([\w.]+)/(\w+); upgrade it, or check its Capabilities first`)

// rewordedError is an error with another message.
type rewordedError struct {
	message string
	cause   error
}

func (e rewordedError) Error() string { return e.message }
func (e rewordedError) Unwrap() error { return e.cause }

// suggestHostReply explains a failure that a call to the host may have caused. This command is the
// host, so the remedy for a missing host method is a flag, and not the upgrade that the runtime
// advises.
func suggestHostReply(plugin *probe.Plugin, err error) error {
	if err == nil {
		return nil
	}
	var required []string
	if plugin.Description != nil {
		required = plugin.Description.Requires
	}
	given := slices.Sorted(maps.Keys(plugin.Replies))
	if match := notBuiltWith.FindStringSubmatch(err.Error()); match != nil {
		service, path := match[1], match[1]+"/"+match[2]
		if slices.Contains(required, service) || slices.ContainsFunc(given, func(p string) bool { return strings.HasPrefix(p, service+"/") }) {
			message := strings.Replace(err.Error(), match[0], "no --host-reply names "+path, 1)
			message += fmt.Sprintf("\nGive the answer with --host-reply '%s=JSON'", path) // The pattern admits no quote.
			if len(given) > 0 {
				message += "; there are replies only for " + strings.Join(given, ", ")
			}
			return rewordedError{message, err}
		}
	}
	if len(required) > 0 && errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w\nIf the plugin called its host, give the answer with --host-reply %s",
			err, plaintext.ShellWord(required[0]+"/METHOD=JSON"))
	}
	return err
}
