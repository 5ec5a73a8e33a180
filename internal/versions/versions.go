// Package versions orders the versions of plugins, and tests them against constraints.
package versions

import (
	"cmp"

	"github.com/Masterminds/semver/v3"
)

// Canonical spells a version as a lock file does: "v1.2" becomes "1.2.0".
func Canonical(text string) (string, bool) {
	v, err := semver.NewVersion(text)
	if err != nil {
		return "", false
	}
	return v.String(), true
}

// ComparePreference orders versions best first: releases, then pre-releases, then no version.
// 1.2.0 comes before 1.2.0+b1, because no constraint could select it otherwise.
func ComparePreference(a, b string) int {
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
	return cmp.Or(cmp.Compare(rankA, rankB), versionB.Compare(versionA),
		cmp.Compare(min(len(versionA.Metadata()), 1), min(len(versionB.Metadata()), 1)))
}

// Describe returns "version 1.2.0", or "no version", for a message.
func Describe(version string) string {
	if version == "" {
		return "no version"
	}
	return "version " + version
}
