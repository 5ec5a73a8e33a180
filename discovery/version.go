package discovery

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// pessimistic matches "~> 1.2". The library would stop it before 1.3, but those who
// write it know it from Terraform and Bundler, where it stops before 2.0.
var pessimistic = regexp.MustCompile(`~>\s*v?(\d+)\.(\d+)($|[\s,|])`)

// parseConstraint returns a test of versions. Only an empty constraint admits a file with no version.
func parseConstraint(text string) (func(version string) bool, error) {
	if strings.TrimSpace(text) == "" {
		return func(string) bool { return true }, nil
	}
	constraint, err := semver.NewConstraint(pessimistic.ReplaceAllString(text, ">=$1.$2, <=$1.x$3"))
	if err != nil {
		return nil, fmt.Errorf(`%q is not a version constraint; write one such as "1.2.3", "^1.2" or ">= 1.2, < 2"`, text)
	}
	return func(version string) bool {
		v, err := semver.NewVersion(version)
		return err == nil && constraint.Check(v)
	}, nil
}

// canonicalVersion spells a version as this package does: "v1.2" becomes "1.2.0".
func canonicalVersion(text string) (string, bool) {
	v, err := semver.NewVersion(text)
	if err != nil {
		return "", false
	}
	return v.String(), true
}

// comparePreference orders versions best first: releases, then pre-releases, then no version.
func comparePreference(a, b string) int {
	parse := func(text string) (rank int, v *semver.Version) {
		v, err := semver.NewVersion(text)
		switch {
		case err != nil:
			return 2, new(semver.Version)
		case v.Prerelease() != "":
			return 1, v
		}
		return 0, v
	}
	rankA, versionA := parse(a)
	rankB, versionB := parse(b)
	return cmp.Or(cmp.Compare(rankA, rankB), versionB.Compare(versionA))
}
