package cli

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/runtime/logs"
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
	return logs.Printable(event.Address+" "+event.Version, "")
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
		p.app.printStep(fmt.Sprintf("%s %s (% .1f)", event.Stage, eventName(event), decor.SizeB1024(event.Total)))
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

// progressBars draws a bar for each download.
type progressBars struct {
	container *mpb.Progress
	bars      map[string]*mpb.Bar
	// last is invisible, and stays until the end. The container prints log records only when it
	// draws, and removing this bar makes it draw once more, so that no late warning is lost.
	last *mpb.Bar
}

func newProgressBars(terminal io.Writer) *progressBars {
	container := mpb.New(mpb.WithOutput(terminal))
	return &progressBars{container, map[string]*mpb.Bar{}, container.New(0, mpb.NopStyle())}
}

func (p *progressBars) logger() *slog.Logger { return slog.New(slog.NewTextHandler(p.container, nil)) }

func (p *progressBars) show(event install.Event) {
	bar := p.bars[event.Address]
	if bar == nil {
		// With a total of 0, the bar stays open after the last byte, until the archive is verified.
		var err error
		bar, err = p.container.Add(0, mpb.BarStyle().Build(),
			mpb.PrependDecorators(decor.Name(eventName(event), decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.OnAbort(decor.OnComplete(decor.Any(describeBytes, decor.WCSyncSpace), "verified"), "failed")))
		if err != nil {
			return // The terminal is gone, and the download goes on without it.
		}
		p.bars[event.Address] = bar
	}
	switch event.Stage {
	case install.Downloading:
		if event.Total > 0 {
			bar.SetTotal(event.Total, false)
		}
		bar.SetCurrent(event.Done)
	case install.Verified:
		bar.SetTotal(-1, true)
	case install.Failed:
		bar.Abort(false)
	}
}

func describeBytes(s decor.Statistics) string {
	if s.Total <= 0 {
		return fmt.Sprintf("% .1f", decor.SizeB1024(s.Current))
	}
	return fmt.Sprintf("% .1f / % .1f", decor.SizeB1024(s.Current), decor.SizeB1024(s.Total))
}

func (p *progressBars) close() {
	for _, bar := range p.bars {
		bar.Abort(false) // This ends a download that was interrupted, and does nothing to a finished one.
	}
	p.last.Abort(true)
	p.container.Wait()
}
