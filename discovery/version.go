package discovery

import (
	"cmp"

	"github.com/Masterminds/semver/v3"
)

// canonicalVersion spells a version as this package does: "v1.2" becomes "1.2.0".
func canonicalVersion(text string) (string, bool) {
	v, err := semver.NewVersion(text)
	if err != nil {
		return "", false
	}
	return v.String(), true
}

// comparePreference orders versions best first: releases, then pre-releases, then no version.
// 1.2.0 comes before 1.2.0+b1, because no constraint could select it otherwise.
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
	return cmp.Or(cmp.Compare(rankA, rankB), versionB.Compare(versionA),
		cmp.Compare(min(len(versionA.Metadata()), 1), min(len(versionB.Metadata()), 1)))
}
