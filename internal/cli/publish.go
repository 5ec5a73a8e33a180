package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/goplugin/goplugin/internal/cli/publish"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

// publishedArchive is the JSON of one platform's archive.
type publishedArchive struct {
	Platform string `json:"platform"`
	File     string `json:"file"`
	Size     int64  `json:"size"`
	SHA256   string `json:"sha256"`
	Hash     string `json:"hash"`
}

func (a *app) publishCommand() *cobra.Command {
	var (
		request publish.Request
		keyFile string
	)
	cmd := &cobra.Command{
		Use:   "publish --to DIR|oci://REPOSITORY --prefix PREFIX [--sign-key FILE] ADDRESS@VERSION PATH",
		Short: "Release a plugin to a directory or an OCI registry",
		Long: `Release a plugin to a directory or an OCI registry.

ADDRESS is HOST/NAMESPACE/NAME. PATH is the directory of a Go main package, which is
built for each platform, or a directory of files whose program is named PREFIX and NAME.
The same input gives the same archives. A released version is never overwritten.

A goplugin.json in PATH is checked and published. If the plugin can run on this machine,
it is first started from its archive, confined to the needs in that manifest.

Credentials, private keys and version-control data are left out, unless --include
names them. Dependencies and build output are published, whatever git ignores.

The key's passphrase comes from $` + publish.PassphraseVariable + `, or from the terminal.`,
		Example: `  goplugin publish --to site --prefix acme- example.com/acme/store@1.2.0 ./cmd/store
  goplugin publish --to oci://example.com/acme/store --prefix acme- --sign-key key.asc example.com/acme/store@1.2.0 ./dist`,
		Args: needArgs(false, "ADDRESS@VERSION", "PATH"),
	}
	flags := cmd.Flags()
	cmd.RunE = a.action(func(ctx context.Context, args []string) (err error) {
		if request.Address, request.Version, err = parseRelease(args[0]); err != nil {
			return exitError{exitUsage, err}
		}
		request.Path = args[1]
		if flags.Changed("sign-key") {
			if request.Signer, err = a.readSigner(ctx, keyFile); err != nil {
				return err
			}
		}
		return a.publish(ctx, &request)
	})
	flags.StringVar(&request.To, "to", "", "the `destination`: a mirror's directory, or oci://HOST/REPOSITORY")
	flags.StringVar(&request.Prefix, "prefix", "", "the `text` that starts each plugin's file name, such as acme-")
	flags.StringSliceVar(&request.Platforms, "platform", nil, "the `GOOS_GOARCH,...` to publish for; the default is Linux and macOS, and for Go also Windows")
	flags.StringArrayVar(&request.Include, "include", nil,
		"publish this `path`, relative to the archive's top, although it looks like a secret "+
			"or is built for another platform; for a Go package, add this file or directory; repeatable")
	flags.BoolVar(&request.NoTrial, "no-trial", false, "do not start the plugin before publishing it")
	flags.StringVar(&keyFile, "sign-key", "", "sign the sums with the secret OpenPGP key in this `file`")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("to"), cmd.MarkFlagRequired("prefix"), cmd.MarkFlagDirname("to")))
	return cmd
}

func parseRelease(arg string) (release.Address, string, error) {
	addressText, versionText, ok := strings.Cut(arg, "@")
	if !ok {
		return release.Address{}, "", fmt.Errorf("%q has no version; write ADDRESS@VERSION, as in example.com/acme/store@1.2.0", arg)
	}
	address, err := release.ParseAddress(addressText)
	if err != nil {
		return release.Address{}, "", err
	}
	version, err := release.ParseVersion(versionText)
	return address, version, err
}

// checkKeyPath refuses a key in place of its path, since an error about a missing file would print
// the key.
func checkKeyPath(flag, path string) error {
	if strings.Contains(path, "-----BEGIN") {
		return usageError("%s takes the path of a file that holds the key", flag)
	}
	return nil
}

func (a *app) readSigner(ctx context.Context, path string) (*publish.Signer, error) {
	if err := checkKeyPath("--sign-key", path); err != nil {
		return nil, err
	}
	return publish.NewSigner(path, func() ([]byte, error) {
		if phrase := os.Getenv(publish.PassphraseVariable); phrase != "" {
			return []byte(phrase), nil
		}
		if in, ok := a.stdin.(*os.File); ok && !a.json && term.IsTerminal(int(in.Fd())) {
			return a.askSecret(ctx, int(in.Fd()), "Passphrase for "+plaintext.Line(path)+": ")
		}
		return nil, fmt.Errorf("the key in %s has a passphrase; put it in the variable %s", path, publish.PassphraseVariable)
	})
}

// askSecret reads a line from a terminal without showing it.
func (a *app) askSecret(ctx context.Context, terminal int, prompt string) ([]byte, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	_, _ = fmt.Fprint(a.stderr, prompt) // If the prompt is lost, the answer can still be typed.
	defer fmt.Fprintln(a.stderr)        //nolint:errcheck // It only ends the prompt's line.
	var secret []byte
	done := make(chan error, 1)
	go func() {
		var err error
		secret, err = term.ReadPassword(terminal)
		done <- err
	}()
	select {
	case err := <-done:
		return secret, err
	case <-ctx.Done():
		// The read cannot be stopped, so it will not turn the terminal's echo back on.
		return nil, errors.Join(ctx.Err(), term.Restore(terminal, state))
	}
}

func (a *app) publish(ctx context.Context, request *publish.Request) error {
	request.Logger, request.Progress = a.newLogger(slog.LevelInfo), a.printStep
	result, err := request.Publish(ctx)
	if _, isInvalid := errors.AsType[publish.InvalidError](err); isInvalid {
		return exitError{exitUsage, err}
	} else if err != nil {
		return err
	}
	if a.json {
		var archives []publishedArchive
		for _, archive := range result.Archives {
			archives = append(archives, publishedArchive{archive.Platform, archive.Name, archive.Size, archive.SHA256, archive.Hash})
		}
		a.printJSON(struct {
			Address  string             `json:"address"`
			Version  string             `json:"version"`
			Location string             `json:"location"`
			Signer   string             `json:"signer,omitempty"`
			Confined bool               `json:"confined"`
			Archives []publishedArchive `json:"archives"`
		}{request.Address.String(), request.Version, result.Location, result.Signer, result.Confined, archives})
		return nil
	}
	for _, archive := range result.Archives {
		a.printf("%-13s  %s\n", archive.Platform, archive.Hash)
	}
	a.printf("published %s %s to %s, %s\n",
		request.Address, request.Version, result.Location, describeSigner(result.Signer))
	if !result.Confined {
		a.printStep("There is no goplugin.json in " + request.Path + ", so hosts will run the plugin unconfined.")
	}
	return nil
}

func describeSigner(fingerprint string) string {
	if fingerprint == "" {
		return "unsigned"
	}
	return "signed by " + fingerprint
}

// printStep says on stderr what a slow command is doing.
func (a *app) printStep(step string) {
	if a.json {
		a.newLogger(slog.LevelInfo).Info(step)
		return
	}
	_, _ = fmt.Fprintln(a.stderr, plaintext.Line(step)) // It is only progress.
}
