package goplugin

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
)

// supervise owns the plugin's processes from the first one's start to the last one's end.
func (p *Plugin) supervise(current *instance) {
	var crashes *budget
	if policy := p.launcher.restart; policy != nil {
		crashes = &budget{policy: *policy}
	}
	for current != nil {
		select {
		case next := <-p.replace:
			old := current
			current = p.install(next)
			p.retiring.Go(func() { p.retire(old) })
		case <-p.closing.Done():
			wasRunning := current.err() == nil
			p.closeErr = current.stop(p.isDetaching())
			if current.crashed() {
				if p.noteCrash(current); wasRunning {
					p.closeErr = current.err()
				}
			}
			close(current.settled)
			current = nil
		case <-current.ended:
			crashed := current
			p.noteCrash(crashed)
			// What no process has used yet was meant for this one.
			p.conn.handles.End(func(user uint64) bool { return user == 0 })
			if crashes == nil {
				p.stop(crashed.err())
				// Deferred, so that a caller that has the CrashError finds Done closed.
				defer close(crashed.settled)
				current = nil
				break
			}
			close(crashed.settled)
			current = p.restart(crashed, crashes)
		}
	}
	p.reloading <- struct{}{} // A Reload under way cleans up after itself.
	p.retiring.Wait()
	p.conn.handles.End(func(uint64) bool { return true })
	p.emit(EventClosed, p.instance(), context.Cause(p.closing))
	close(p.done)
}

// restart returns the next process, or nil once the plugin has stopped.
func (p *Plugin) restart(crashed *instance, crashes *budget) *instance {
	crashes.forget(time.Now())
	for failure := crashed.err(); p.closing.Err() == nil; {
		delay, ok := crashes.spend(time.Now())
		if !ok {
			p.stop(newError(codes.Unavailable, "%s: gave up after %d restarts: %w", crashed.other, crashes.policy.MaxRestarts, failure))
			break
		}
		p.events.emit(Event{Kind: EventRestarting, Plugin: crashed.other.plugin, Err: failure, Delay: delay})
		select {
		case <-time.After(delay):
		case next := <-p.replace:
			return p.install(next)
		case <-p.closing.Done():
			return nil
		}
		next, err := p.tryRestart(crashed)
		if err == nil {
			return p.install(next)
		}
		if failure = err; p.closing.Err() == nil {
			crashed.logger.Error("plugin did not restart", "error", err)
			p.events.emit(Event{Kind: EventCrashed, Plugin: crashed.other.plugin, Err: err})
		}
	}
	return nil
}

// tryRestart gives way to a reload, which may be the cure for a start that hangs.
func (p *Plugin) tryRestart(crashed *instance) (next *instance, err error) {
	ctx, cancel := context.WithCancel(p.closing)
	defer cancel()
	tried := make(chan struct{})
	go func() {
		defer close(tried)
		next, err = p.launcher.again(ctx, crashed.command, crashed)
	}()
	select {
	case <-tried:
		return next, err
	case replacement := <-p.replace:
		cancel()
		if <-tried; err == nil {
			unwanted := next
			p.retiring.Go(func() { p.retire(unwanted) })
		}
		return replacement, nil
	}
}

func (p *Plugin) install(next *instance) *instance {
	p.mu.Lock()
	p.current = next
	close(p.changed)
	p.changed = make(chan struct{})
	p.mu.Unlock()
	p.emit(EventStarted, next, nil)
	close(next.installed)
	return next
}

// retire stops a replaced process once its calls have ended, however long they take.
func (p *Plugin) retire(old *instance) {
	defer close(old.settled)
	select {
	case <-old.calls.Drain():
	case <-p.closing.Done():
	case <-old.ended:
	}
	if err := old.stop(false); err != nil {
		old.logger.Warn("replaced plugin did not stop cleanly", "error", err)
	} else if old.crashed() {
		p.noteCrash(old)
	}
}

func (p *Plugin) noteCrash(crashed *instance) {
	// Without a restart the caller gets the error; with one, this may be its only trace.
	if p.launcher.restart != nil {
		crashed.logger.Warn("plugin crashed", "error", crashed.err())
	}
	p.emit(EventCrashed, crashed, crashed.err())
}

func (p *Plugin) emit(kind EventKind, about *instance, err error) {
	p.events.emit(Event{Kind: kind, Plugin: about.other.plugin, PID: about.pid, Err: err})
}

func (p *Plugin) isDetaching() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.detaching
}
