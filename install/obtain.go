package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/manifest"
)

// errUnspoken makes a job pass over the version that it has chosen.
var errUnspoken = errors.New("the version speaks none of the host's protocols")

// speaks reports whether a version that has some protocols will do. One that names none may.
func (j *job) speaks(protocols []int) bool {
	if j.mode == restore || len(j.Protocols) == 0 || len(protocols) == 0 {
		return true
	}
	isAccepted := func(protocol int) bool { return slices.Contains(j.Protocols, protocol) }
	return slices.ContainsFunc(protocols, isAccepted)
}

// passOver starts the job afresh, without the version that it has chosen.
func (j *job) passOver() {
	j.Logger.Warn("a version is passed over, because it speaks none of the host's protocols",
		"plugin", j.next.Name, "version", j.next.Version)
	passedOver := slices.Concat(j.passedOver, []string{j.next.Version})
	*j = *j.newJob(j.mode, j.next.Name, j.next.Constraint)
	j.passedOver = passedOver
}

// obtain fetches the package and reads its manifest. Where a source does not tell a version's
// protocols, only the manifest shows that another version must be taken.
func (j *job) obtain(ctx context.Context, area *stage.Area) error {
	for {
		if err := j.fetch(ctx, area); err != nil {
			return err
		}
		if !strings.Contains(j.next.Name, "/") {
			return nil // A plain file has no directory of its own, and so no manifest.
		}
		dir := filepath.Dir(j.fetched())
		m, err := manifest.Read(dir)
		if err != nil {
			// The directory is a temporary one, which means nothing to the user.
			cause := strings.Replace(err.Error(), dir+string(filepath.Separator), "", 1)
			return fmt.Errorf("%w: version %s has a bad manifest: %s", ErrArchive, j.next.Version, cause)
		}
		if m == nil || j.speaks(m.Protocols) {
			j.manifest = m
			return nil
		}
		j.passOver()
		if err := j.plan(ctx); err != nil {
			return err
		}
	}
}

// fetched returns where the program is until the commit.
func (j *job) fetched() string {
	if j.tree == "" {
		return j.program
	}
	return filepath.Join(j.tree, j.packageDir(), filepath.Base(j.program))
}
