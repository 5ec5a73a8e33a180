package cli

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// A progress shows downloads on stderr.
type progress interface {
	show(install.Event)
	// logger returns a logger whose records do not get mixed up with the display.
	logger() *slog.Logger
	close()
}

func (a *app) newProgress() progress {
	if file, ok := a.stderr.(*os.File); ok && !a.json && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return newProgressBars(file)
	}
	out := &lockedWriter{w: a.stderr}
	quiet := *a
	quiet.stderr = out
	return &progressLines{app: &quiet, log: quiet.newLogger(slog.LevelInfo), started: map[string]bool{}}
}

func eventName(event install.Event) string {
	return plaintext.Line(event.Address + " " + event.Version)
}

// progressLines prints one line for each stage of each download, which suits a log.
type progressLines struct {
	app     *app
	log     *slog.Logger
	started map[string]bool
}

func (p *progressLines) logger() *slog.Logger { return p.log }
func (p *progressLines) close()               {}

func (p *progressLines) show(event install.Event) {
	if event.Stage == install.Downloading && p.started[event.Address] {
		return
	}
	p.started[event.Address] = true
	sized := event.Stage == install.Downloading && event.Total >= 0
	switch {
	case p.app.json && sized:
		p.log.Info(string(event.Stage), "address", event.Address, "version", event.Version, "size", event.Total)
	case p.app.json:
		p.log.Info(string(event.Stage), "address", event.Address, "version", event.Version)
	case sized:
		p.app.printStep(fmt.Sprintf("%s %s (%s)", event.Stage, eventName(event), describeSize(event.Total)))
	default:
		p.app.printStep(fmt.Sprintf("%s %s", event.Stage, eventName(event)))
	}
}

// lockedWriter lets progress and logs, which come from different goroutines, share a writer.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}

// maxBars is as many as there are downloads at once. A redraw cannot reach the
// lines that have left the screen, so the bars must not grow in number with the plugins.
const maxBars = 4

// progressBars draws a bar for each download. When a finished one gives up its bar, a plain line
// takes its place.
type progressBars struct {
	terminal  io.Writer
	container *mpb.Progress
	bars      []*progressBar
	// last is invisible, and stays until the end. The container prints log records only when it
	// draws, and removing this bar makes it draw once more, so that no late warning is lost.
	last *mpb.Bar
}

// progressBar shows one download after another.
type progressBar struct {
	*mpb.Bar
	// latest is read by the goroutine that draws.
	latest atomic.Pointer[install.Event]
}

func newProgressBars(terminal io.Writer) *progressBars {
	container := mpb.New(mpb.WithOutput(terminal))
	return &progressBars{terminal: terminal, container: container, last: container.New(0, mpb.NopStyle())}
}

func (p *progressBars) logger() *slog.Logger { return slog.New(slog.NewTextHandler(p, nil)) }

// Write prints above the bars or, once they are closed, below them.
func (p *progressBars) Write(text []byte) (int, error) {
	if n, err := p.container.Write(text); err == nil {
		return n, nil
	}
	return p.terminal.Write(text)
}

func (p *progressBars) show(event install.Event) {
	bar, err := p.barFor(event)
	if err != nil {
		return // The terminal is gone, and the download goes on without it.
	}
	bar.latest.Store(&event)
	bar.SetTotal(max(event.Total, 0), false)
	bar.SetCurrent(event.Done)
}

func (p *progressBars) barFor(event install.Event) (_ *progressBar, err error) {
	if i := slices.IndexFunc(p.bars, func(b *progressBar) bool { return b.latest.Load().Address == event.Address }); i >= 0 {
		return p.bars[i], nil
	}
	if i := slices.IndexFunc(p.bars, func(b *progressBar) bool { return isFinal(*b.latest.Load()) }); i >= 0 && len(p.bars) >= maxBars {
		finished := *p.bars[i].latest.Load()
		_, err = fmt.Fprintf(p.container, "%s  %s\n", eventName(finished), finished.Stage)
		return p.bars[i], err
	}
	bar := new(progressBar)
	bar.latest.Store(&event)
	column := func(text func(install.Event) string, width decor.WC) decor.Decorator {
		return decor.Any(func(decor.Statistics) string { return text(*bar.latest.Load()) }, width)
	}
	// With a total of 0, the bar stays open after the last byte.
	bar.Bar, err = p.container.Add(0, mpb.BarStyle().Build(),
		mpb.PrependDecorators(column(eventName, decor.WCSyncSpaceR)), mpb.AppendDecorators(column(describeProgress, decor.WCSyncSpace)))
	if err == nil {
		p.bars = append(p.bars, bar)
	}
	return bar, err
}

func isFinal(event install.Event) bool {
	return event.Stage == install.Verified || event.Stage == install.Failed
}

func describeProgress(event install.Event) string {
	switch {
	case event.Stage != install.Downloading:
		return string(event.Stage)
	case event.Total <= 0:
		return describeSize(event.Done)
	}
	return describeSize(event.Done) + " / " + describeSize(event.Total)
}

func describeSize(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprint(bytes, " B")
	}
	return fmt.Sprintf("% .1f", decor.SizeB1024(bytes))
}

func (p *progressBars) close() {
	for _, bar := range p.bars {
		if bar.latest.Load().Stage == install.Verified {
			bar.SetTotal(-1, true)
		} else {
			bar.Abort(false)
		}
	}
	p.last.Abort(true)
	p.container.Wait()
}
