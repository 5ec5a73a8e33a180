package source

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
)

// asset is a file in a GitHub release. Only its name says what it is for.
type asset struct {
	Name      string `json:"name"`
	State     string `json:"state"`
	Size      int64  `json:"size"`
	Digest    string `json:"digest"`
	URL       string `json:"url"`
	PublicURL string `json:"browser_download_url"`
}

// isUnfinished reports whether an upload is under way, or has failed.
func (a asset) isUnfinished() bool { return a.State != "" && a.State != "uploaded" }

// hasHash reports whether GitHub or the sums give the asset a hash, as a lock file spells it.
func (a asset) hasHash(hash string, sums release.Sums) bool {
	sum, ok := strings.CutPrefix(hash, lockfile.ArchivePrefix)
	return ok && (a.Digest == "sha256:"+sum || sums[a.Name] == sum)
}

// build is an asset that has the plugin for one platform.
type build struct {
	asset
	platform string
	// isBare means that the asset is the program itself.
	isBare bool
	// isUniversal means that the asset is for both of macOS's processors.
	isUniversal bool
}

var (
	// buildName matches GoReleaser's default names, those of its sample configuration, which follow
	// uname, and the usual variations. The name must be in lower case.
	buildName = regexp.MustCompile(`^(?:(.*?)[-_.])?` +
		`(linux|darwin|macos|mac|osx|windows|(?:free|net|open)bsd|dragonfly|solaris|illumos|aix|android|plan9)[-_.]` +
		`(amd64|x86[-_]64|x64|64-?bit|i?386|i686|x86|32-?bit|arm64|aarch64|arm|all|universal|` +
		`loong64|mips(?:64)?(?:le)?|ppc64(?:le)?|riscv64|s390x)` +
		`(?:_?v\d(?:\.\d)?|_hardfloat|_softfloat)?(\.zip|\.tar\.gz|\.tgz|\.exe)?$`)
	// goNames maps the other spellings in buildName to Go's.
	goNames = map[string]string{
		"macos": "darwin", "mac": "darwin", "osx": "darwin", "aarch64": "arm64", "universal": "all",
		"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "64bit": "amd64", "64-bit": "amd64",
		"i386": "386", "i686": "386", "x86": "386", "32bit": "386", "32-bit": "386",
	}
	anyVersion = regexp.MustCompile(`\d+\.\d+\.\d+`)
	sumsName   = regexp.MustCompile(`(?i)(^|[-_.])(checksums?|sha256sums?)([-_][\w-]+)?(\.txt|\.sha256)?$`)
)

// buildsOf returns the project that an asset's name starts with, and what the asset can be used for.
func buildsOf(a asset, version string) (project string, _ []build) {
	match := buildName.FindStringSubmatch(strings.ToLower(a.Name))
	if match == nil {
		return "", nil
	}
	project, goos, goarch := match[1], cmp.Or(goNames[match[2]], match[2]), cmp.Or(goNames[match[3]], match[3])
	// GitHub puts a dot in place of a plus sign.
	quoted := strings.ReplaceAll(regexp.QuoteMeta(strings.ToLower(version)), `\+`, `[+.]`)
	project = regexp.MustCompile(`(^|[-_.])v?`+quoted+`$`).ReplaceAllString(project, "")
	// Its name is all that ties a signed archive to a version, so one of another version is no build.
	if anyVersion.MatchString(project) {
		return "", nil
	}
	isBare := match[4] == "" || match[4] == ".exe"
	switch {
	case goarch != "all":
		return project, []build{{a, goos + "_" + goarch, isBare, false}}
	case goos == "darwin":
		return project, []build{{a, "darwin_amd64", isBare, true}, {a, "darwin_arm64", isBare, true}}
	}
	return "", nil
}

// chooseBuilds returns the builds of one project, with the best for each platform first. If the
// release has several projects, the first that has one of the preferred names is the plugin. The
// assets are sorted by name, which puts the plainest variant of a processor first.
func chooseBuilds(assets []asset, version string, preferred ...string) (project string, _ []build, _ error) {
	projects := map[string][]build{}
	var names []string
	for _, a := range assets {
		names = append(names, a.Name)
		if project, builds := buildsOf(a, version); builds != nil {
			projects[project] = append(projects[project], builds...)
		}
	}
	all := slices.Sorted(maps.Keys(projects))
	index := slices.IndexFunc(preferred, func(name string) bool { return projects[strings.ToLower(name)] != nil })
	switch {
	case index >= 0:
		project = strings.ToLower(preferred[index])
	case len(all) == 1:
		project = all[0]
	case len(all) == 0:
		return "", nil, fmt.Errorf("a tar.gz file, a zip file or a bare program named like %s_%s_linux_amd64.tar.gz was %w; "+
			"the release has %.400q", preferred[0], version, ErrNotFound, strings.Join(names, ", "))
	default:
		return "", nil, fmt.Errorf("builds of %s were %w; the release has those of %.400q; check the prefix",
			preferred[0], ErrNotFound, strings.Join(all, ", "))
	}
	builds := projects[project]
	slices.SortStableFunc(builds, func(a, b build) int { return a.rank() - b.rank() })
	return project, builds, nil
}

// rank is lower for a better build. An archive may have files that the program needs.
func (b build) rank() (rank int) {
	if b.isBare {
		rank += 2
	}
	if b.isUniversal {
		rank++
	}
	return rank
}

// sumsNames returns the names of the lists of checksums, with the project's own first.
func sumsNames(assets []asset, project string) []string {
	isOwn := regexp.MustCompile(`(?i)^` + regexp.QuoteMeta(project) + `[-_.](v?\d|checksum|sha256)`).MatchString
	var own, others []string
	for _, a := range assets {
		switch {
		case !sumsName.MatchString(a.Name) || buildName.MatchString(strings.ToLower(a.Name)):
		case isOwn(a.Name):
			own = append(own, a.Name)
		default:
			others = append(others, a.Name)
		}
	}
	return append(own, others...)
}
