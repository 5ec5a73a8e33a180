package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// Package is what one version of a plugin says about itself, in its manifest. That text comes from
// its publisher, so escape it before you print it, as String does.
type Package struct {
	Address, Version string
	// Previous is the locked version, if that is another one.
	Previous string
	// Signer is the fingerprint of the signer's key. It is empty if the package is unsigned.
	Signer string
	// Confined is false for a package with no manifest, which can have only Warnings of the rest.
	Confined bool

	Description, Runtime string
	Services             []string
	Protocols            []int
	// Needs has each need of the manifest, such as "connect api.example.com:443". Unapproved has
	// those that the lock does not cover yet, and Warnings explains those that amount to everything.
	Needs, Unapproved, Warnings []string
	// Surplus has what the lock grants beyond the needs. An upgrade keeps a directory where it needs
	// only a path within, since the earlier version could have made that path a link.
	Surplus []string
	// Config is the JSON Schema of an instance's configuration, or is nil.
	Config json.RawMessage
}

// Show describes the version of a plugin that [Installer.Install] would take, and verifies it in
// the same way. It changes nothing, and needs no Dir.
func (i Installer) Show(ctx context.Context, plugin string) (Package, error) {
	requests, err := parseRequests([]string{plugin})
	if err != nil {
		return Package{}, err
	}
	scratch, err := os.MkdirTemp("", "goplugin-show")
	if err != nil {
		return Package{}, err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // Nothing depends on the removal.
	i.Dir = cmp.Or(i.Dir, scratch)
	r, err := i.newRun()
	if err != nil {
		return Package{}, err
	}
	defer r.client.Close()
	if err := r.read(); err != nil {
		return Package{}, err
	}
	jobs, err := r.newJobs(add, requests)
	if err != nil {
		return Package{}, err
	}
	if err := r.planAll(ctx, jobs); err != nil {
		return Package{}, err
	}
	if err := r.fetchAll(ctx, stage.Open(scratch), jobs); err != nil {
		return Package{}, err
	}
	return jobs[0].describePackage(), nil
}

func (j *job) describePackage() Package {
	p := Package{Address: j.next.Name, Version: j.next.Version, Signer: j.next.Signer}
	if j.locked.Version != j.next.Version {
		p.Previous = j.locked.Version
	}
	if j.dropsManifest() {
		p.Warnings = []string{"it drops its manifest, and so leaves the sandbox that the plugin has run in"}
	}
	m := j.manifest
	if m == nil {
		return p
	}
	p.Confined = true
	p.Description, p.Runtime, p.Config = m.Description, m.Runtime, m.Config
	p.Services, p.Protocols = m.Services, m.Protocols
	approved := j.approved()
	granted := m.Needs.After(approved)
	p.Needs, p.Unapproved, p.Warnings = m.Needs.Lines(), m.Needs.Beyond(approved), granted.Warnings(j.LockFile)
	if j.locked.Version == j.next.Version {
		granted = approved
	}
	p.Surplus = granted.Beyond(m.Needs)
	return p
}

// String describes the package to a person, in several lines. It leaves out Config.
func (p Package) String() string {
	var text strings.Builder
	text.WriteString(plaintext.Line(p.Address + " " + p.Version))
	if p.Previous != "" {
		text.WriteString(plaintext.Line(" (the lock has " + p.Previous + ")"))
	}
	section := func(label string, lines ...string) {
		for _, line := range lines {
			if line != "" {
				// A long description must not push the needs off the screen.
				fmt.Fprintf(&text, "\n  %-12s%s", label, plaintext.Line(fmt.Sprintf("%.1100s", line)))
				label = ""
			}
		}
	}
	section("description", p.Description)
	section("signer", cmp.Or(p.Signer, "none"))
	section("services", strings.Join(p.Services, ", "))
	section("protocols", strings.Trim(fmt.Sprint(p.Protocols), "[]"))
	section("runtime", p.Runtime)
	switch {
	case !p.Confined:
		section("needs", "everything: it has no manifest, so it runs unconfined")
	case len(p.Needs) == 0:
		section("needs", "nothing")
	default:
		section("needs", p.Needs...)
	}
	if slices.ContainsFunc(p.Needs, func(need string) bool { return strings.Contains(need, "${") }) {
		section("", "(each ${name} is a value that you give in the plugin's configuration)")
	}
	if p.Previous != "" || !slices.Equal(p.Unapproved, p.Needs) {
		section("new needs", p.Unapproved...)
	}
	if len(p.Surplus) > 0 {
		section("also has", p.Surplus...)
		section("", "(the lock grants that too; installing the locked version by name, and approving, takes it back)")
	}
	section("WARNING", p.Warnings...)
	return text.String()
}
