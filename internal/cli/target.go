package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// targetFlags say how to start a plugin.
type targetFlags struct {
	target         probe.Target
	preset, cookie string
	descriptorSets []string
	env, replies   []string
	verbose        bool
	sandbox        sandboxFlags
	installed      installedFlags
}

func (f *targetFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.cookie, "cookie", "", "the cookie of a foreign plugin, as `KEY=VALUE`")
	flags.StringVar(&f.preset, "preset", "", "the `protocol` of a foreign plugin: "+strings.Join(dialect.Presets(), " or "))
	flags.IntSliceVar(&f.target.Versions, "protocol-version", nil, "use only these protocol `versions`")
	flags.BoolVar(&f.target.Plaintext, "plaintext", false, "do not ask the plugin for mutual TLS")
	flags.StringArrayVar(&f.target.Args, "arg", nil, "pass an `argument` to the plugin; repeatable")
	flags.StringArrayVar(&f.env, "env", nil, "set `KEY=VALUE` for the plugin, or pass on KEY; repeatable")
	flags.DurationVar(&f.target.Timeout, "start-timeout", 20*time.Second, "how long to wait for the plugin to start, and for each step of the protocol")
	f.sandbox.register(cmd)
	f.installed.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("cookie", "preset")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(dialect.Presets(), cobra.ShellCompDirectiveNoFileComp)))
	// Only BINARY is a file. Completing a method would mean running it.
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// registerHost adds the flags of the commands that act as a whole host.
func (f *targetFlags) registerHost(cmd *cobra.Command) {
	f.register(cmd)
	cmd.Flags().StringArrayVar(&f.replies, "host-reply", nil, "answer the plugin's calls to a host method, as `pkg.Service/Method=JSON` or =@FILE; repeatable")
	cmd.Flags().StringArrayVar(&f.descriptorSets, "descriptor-set", nil, "read the schema from this `file`, in place of gRPC reflection; repeatable")
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "show the plugin's debug logs too")
}

func (a *app) identify(ctx context.Context, f *targetFlags, path string) (*probe.Plugin, error) {
	target, err := f.parse()
	if err != nil {
		return nil, err
	}
	level := slog.LevelInfo
	if f.verbose {
		level = slog.LevelDebug - 4 // This includes hashicorp/go-plugin's trace level.
	}
	target.Path, target.Logger = path, a.newLogger(level)
	if err := f.installed.resolve(&target); err != nil {
		return nil, err
	}
	if target.Sandbox, err = f.sandbox.parse(target.Sandbox); err != nil {
		return nil, err
	}
	plugin, err := probe.Identify(ctx, target)
	if err != nil {
		return nil, exitError{exitNoStart, err}
	}
	return plugin, nil
}

// checkUnambiguous refuses a bare name that is both a file here and another program in PATH, since
// the command would run the latter.
func checkUnambiguous(name string) error {
	local, err := os.Stat(name)
	if filepath.Base(name) != name || err != nil || local.IsDir() {
		return nil //nolint:nilerr // Starting the plugin reports a name that leads nowhere.
	}
	inPath, _ := exec.LookPath(name)
	if other, err := os.Stat(inPath); err != nil || os.SameFile(local, other) {
		return nil //nolint:nilerr // The name can mean only one file.
	}
	return usageError("%s is a file here, and also another program in PATH; write %s or %s",
		name, plaintext.ShellWord("."+string(filepath.Separator)+name), plaintext.ShellWord(inPath))
}

func (f *targetFlags) parse() (probe.Target, error) {
	t := f.target
	if t.Timeout <= 0 {
		return t, usageError("--start-timeout %v: want a positive duration, such as 30s", t.Timeout)
	}
	if slices.ContainsFunc(t.Versions, func(v int) bool { return v < 0 }) {
		return t, usageError("--protocol-version: a version cannot be negative")
	}
	if f.preset != "" {
		var known bool
		t.Protocol, known = probe.Preset(f.preset)
		if !known {
			return t, usageError("--preset %s: the presets are %s", f.preset, strings.Join(dialect.Presets(), " and "))
		}
	}
	if f.cookie != "" {
		key, value, _ := strings.Cut(f.cookie, "=")
		if key == "" || value == "" {
			return t, usageError("--cookie %s: want KEY=VALUE, as in the plugin's handshake configuration", f.cookie)
		}
		t.Protocol = goplugin.Protocol{CookieKey: key, CookieValue: value}
	}
	// Python would write __pycache__ into an installed package, which would then no longer match
	// its lock.
	t.Env = []string{"PYTHONDONTWRITEBYTECODE=1"}
	for i, entry := range f.env {
		variable, err := parseEnv(entry)
		if err != nil {
			return t, usageError("--env number %d: %w", i+1, err)
		}
		t.Env = append(t.Env, variable)
	}
	if len(f.descriptorSets) > 0 {
		var err error
		if t.DescriptorSet, err = probe.ReadDescriptorSets(f.descriptorSets...); err != nil {
			return t, usageError("--descriptor-set %w; write one with buf build -o FILE, or protoc --include_imports -o FILE", err)
		}
	}
	t.Replies = map[string]string{}
	for _, entry := range f.replies {
		path, text, _ := strings.Cut(entry, "=")
		service, method := wire.Split(path)
		if !methodName.MatchString(path) || service == "" || method == "" {
			return t, usageError(`--host-reply: want pkg.Service/Method=JSON, such as 'acme.v1.Secrets/Get={"value": "x"}'`)
		}
		reply, err := parseReply(text)
		if err != nil {
			return t, usageError("--host-reply %s: %w", path, err)
		}
		path = service + "/" + method
		if earlier, repeated := t.Replies[path]; repeated && earlier != string(reply) {
			return t, usageError("--host-reply %s is given twice, and a method has only one reply", path)
		}
		t.Replies[path] = string(reply)
	}
	return t, nil
}

// usualName matches the name of a variable, and not the secret that --env $TOKEN would put in its
// place.
var usualName = regexp.MustCompile(`^[A-Z]+[0-9]?(_[A-Z]+[0-9]?)*$`)

// parseEnv returns KEY=VALUE. Its errors quote nothing that may be a secret.
func parseEnv(entry string) (string, error) {
	key, value, given := strings.Cut(entry, "=")
	if !given {
		value, given = os.LookupEnv(key)
	}
	switch {
	case !given && usualName.MatchString(key):
		return "", fmt.Errorf("%s is not set; want KEY=VALUE, or the name of a variable that is set", key)
	case !given || key == "" || strings.ContainsAny(key, " \t\r\n\"'"):
		return "", errors.New("want KEY=VALUE with no space or quote in KEY, or the name of a variable that is set; it is not shown, in case it is a secret")
	}
	return key + "=" + value, nil
}

func parseReply(arg string) (json.RawMessage, error) {
	if strings.TrimSpace(arg) == "" {
		return nil, errors.New("the reply is missing; want pkg.Service/Method=JSON")
	}
	replies, err := readArgument(arg)
	if err != nil {
		return nil, err
	}
	if len(replies) > 1 {
		return nil, errors.New("more input follows the reply")
	}
	return replies[0].text, nil
}
