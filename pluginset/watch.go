package pluginset

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

const (
	// A refresh waits for a lull in the events, so that it rarely meets a file that is half written, but no longer than maxSettling.
	lull        = 100 * time.Millisecond
	maxSettling = 2 * time.Second
	// mirrorDepth is the number of levels in HOST/NAMESPACE/TYPE/VERSION/PLATFORM.
	mirrorDepth = 5
	// maxLinks bounds a chain of symbolic links, which may be a loop.
	maxLinks = 8
)

// watcher turns the file system's events into refreshes. Events only say when to look: what has changed is always found by reading.
type watcher struct {
	events *fsnotify.Watcher
	source *source
	logger *slog.Logger
	// changed gets a value for an event that matters.
	changed chan struct{}

	// Only cover uses these fields. round counts its calls, and levels has, for each directory that
	// this round has met, how many levels are watched from there down.
	round  int
	levels map[string]int
	warned bool
	// incomplete means that the latest round failed to watch something, for a reason that may pass.
	incomplete bool

	// mu guards the maps, which hold the round in which each path last mattered. Their paths lead through no links.
	mu sync.Mutex
	// Any entry matters in trees. In other watched directories only those in entries do.
	trees, entries, watched map[string]int
}

func newWatcher(source *source, logger *slog.Logger) (*watcher, error) {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	return &watcher{
		events: events, source: source, logger: logger, changed: make(chan struct{}, 1),
		trees: map[string]int{}, entries: map[string]int{}, watched: map[string]int{},
	}, nil
}

// listen takes events until ctx ends. It has a goroutine of its own, since adding a watch can wait for an event to be taken.
func (w *watcher) listen(ctx context.Context) {
	defer func() { _ = w.events.Close() }() // Nothing was written.
	for {
		select {
		case <-ctx.Done():
			return
		case err := <-w.events.Errors:
			w.logger.Debug("events may have been lost, so the plugins are read again", "error", err)
		case event := <-w.events.Events:
			if !w.matters(event) {
				continue
			}
		}
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
}

func (w *watcher) matters(event fsnotify.Event) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	path := filepath.Clean(event.Name)
	switch name := filepath.Base(path); {
	case w.entries[path] > 0 || w.watched[path] > 0 && !event.Has(fsnotify.Write):
		return true
	case w.trees[filepath.Dir(path)] == 0 || strings.HasPrefix(name, "."):
		return false
	default: // A log that is written beside the plugins changes none of them.
		return strings.HasPrefix(name, w.source.finder.Prefix) || event.Has(fsnotify.Create|fsnotify.Remove|fsnotify.Rename)
	}
}

// follow calls refresh after each burst of changes, until ctx ends. No event tells when a failure
// has passed, so it also tries again after a watch or a refresh that failed.
func (w *watcher) follow(ctx context.Context, refresh func() (removing bool, _ error)) {
	var (
		settled, overdue <-chan time.Time
		pause            time.Duration
		warning          string
	)
	if w.incomplete {
		settled = time.After(lull)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.changed:
			settled = time.After(lull)
			if overdue == nil {
				overdue = time.After(maxSettling)
			}
			continue
		case <-settled:
		case <-overdue:
		}
		settled, overdue = nil, nil
		w.cover()
		removing, err := refresh()
		if err == nil {
			warning = ""
		} else if ctx.Err() == nil && err.Error() != warning {
			warning = err.Error()
			w.logger.Warn("the plugins could not be read again, so the set stays as it was for now", "error", err)
		}
		switch {
		case removing:
			settled = time.After(removalDelay)
		case err != nil || w.incomplete:
			pause = supervisor.NextPause(pause)
			settled = time.After(pause)
		default:
			pause = 0
		}
	}
}

// cover watches all that a refresh reads. It comes before the refresh, so that no change can fall between the two.
func (w *watcher) cover() {
	w.round++
	w.levels, w.incomplete = map[string]int{}, false
	depth := mirrorDepth
	if runtime.GOOS == "windows" {
		depth = 0 // A watch on a directory would keep an installer from renaming those above it.
	}
	for _, dir := range w.source.finder.Dirs {
		w.coverEntry(dir)
		w.coverTarget(dir, depth)
	}
	for _, path := range w.source.finder.Overrides {
		w.coverEntry(path)
	}
	if w.source.lockFile != "" {
		w.coverEntry(w.source.lockFile)
	}
	for _, dir := range w.forgetOutdated() {
		_ = w.events.Remove(dir) // The watch of a directory that is gone has ended by itself.
	}
}

// coverTarget is [watcher.coverTree] for a path that may lead through links, or to no directory.
func (w *watcher) coverTarget(path string, depth int) {
	dir, err := filepath.EvalSymlinks(path)
	if err != nil {
		return
	}
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		w.coverTree(dir, depth)
	}
}

// coverTree watches a directory, and so many levels below it. Links can lead to a directory in any
// number of ways, so the directory is read again only if that reaches further down.
func (w *watcher) coverTree(dir string, depth int) {
	if depth < w.levels[dir] {
		return
	}
	w.levels[dir] = depth + 1
	w.note(w.trees, dir)
	w.watch(dir)
	entries, err := os.ReadDir(dir)
	w.noteFailure(err) // The refresh reports a directory that cannot be read.
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			w.coverTree(path, depth-1)
		case entry.Type() == fs.ModeSymlink:
			w.coverEntry(path)
			w.coverTarget(path, depth-1)
		}
	}
}

// coverEntry watches one name in its directory, since a watch on a file itself is lost when
// the file is replaced. It does so for each link that the name leads through, and for a directory that is still to come.
func (w *watcher) coverEntry(path string) { w.coverLinks(path, maxLinks) }

func (w *watcher) coverLinks(path string, links int) {
	for ; links > 0; links-- {
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			if filepath.Dir(path) != path {
				w.coverLinks(filepath.Dir(path), links)
			}
			dir, err = filepath.EvalSymlinks(filepath.Dir(path)) // It may have come before that watch began.
			if err != nil {
				return
			}
		}
		if dir != filepath.Dir(path) {
			w.coverLinksAbove(path, links-1)
		}
		path = filepath.Join(dir, filepath.Base(path))
		w.note(w.entries, path)
		w.watch(dir)
		path, err = os.Readlink(path)
		if err != nil {
			return
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
	}
}

// coverLinksAbove watches the links among the directories that lead to a path, such as one to the current release.
func (w *watcher) coverLinksAbove(path string, links int) {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Readlink(dir); err == nil {
			w.coverLinks(dir, links) // That covers those further up.
			return
		}
	}
}

// note reports whether a path is new in this round.
func (w *watcher) note(paths map[string]int, path string) (isNew bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isNew = paths[path] != w.round
	paths[path] = w.round
	return isNew
}

// watch adds a watch again in each round, since the directory may be another one by the same name.
func (w *watcher) watch(dir string) {
	if !w.note(w.watched, dir) {
		return
	}
	err := w.events.Add(dir)
	w.noteFailure(err)
	if err != nil && !w.warned && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fsnotify.ErrClosed) {
		w.warned = true
		w.logger.Warn("a directory cannot be watched, so changes there take effect late, or only at a refresh; "+
			"on Linux, check fs.inotify.max_user_watches", "path", dir, "error", err)
	}
}

// noteFailure leaves out the failures whose end comes with an event.
func (w *watcher) noteFailure(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		w.incomplete = true
	}
}

// forgetOutdated drops the paths that this round did not meet, and returns the watched ones among them.
func (w *watcher) forgetOutdated() (unwatched []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for dir, round := range w.watched {
		if round != w.round {
			unwatched = append(unwatched, dir)
		}
	}
	for _, paths := range []map[string]int{w.trees, w.entries, w.watched} {
		maps.DeleteFunc(paths, func(_ string, round int) bool { return round != w.round })
	}
	return unwatched
}
