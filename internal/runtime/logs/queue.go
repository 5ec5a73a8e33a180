package logs

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	// pace is how far a process may run ahead of a logger that is making progress. It is small, so
	// that little is left to log when the plugin is closed.
	pace = 16 << 10
	// pauseAfter is how long one job may take before the logger counts as paused.
	pauseAfter = time.Second
	// backlog is how far a plugin may run ahead of a logger that has paused. It is large, so that the
	// plugin can go on answering, and can print its panic and exit.
	backlog = 16 << 20
	// patience is how long a full queue, or Close, waits for the logger.
	patience = 30 * time.Second
	// capacity bounds the queue for the writes that cannot wait.
	capacity = 2 * backlog
	// jobOverhead is what a queued job costs beside its text.
	jobOverhead = 128
	// reportInterval is the least time between two warnings about lost output.
	reportInterval = time.Minute
)

var errTooSlow = fmt.Errorf("the host's logger or writer did not take it within %v", patience)

// queue stands between a plugin's processes and the host's logger or writers, which are the host's
// own code and may block, fail or panic. The zero value is ready.
type queue struct {
	mu sync.Mutex
	// jobs begins with the running job. A worker runs for as long as there is one.
	jobs []job
	size int
	// started is when the running job began, and stuck means that it has outlasted patience.
	started time.Time
	stuck   bool
	// changed is closed when a waiting write should look again. It is made only if a write waits.
	changed chan struct{}

	// lost counts the bytes that were not delivered, and cause is the first reason for that.
	lost  int64
	cause error
	// reported is what lost was at the latest warning, and reportedAt is the time of that warning.
	reported   int64
	reportedAt time.Time
}

// job delivers some bytes of a process's output.
type job struct {
	from  *Output
	bytes int
	run   func() error
}

// add queues a job. It first waits for the logger if the job's process is too far ahead, unless
// hurried reports true.
func (q *queue) add(next job, hurried func() bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for next.from.queued > pace && !q.stuck && !hurried() {
		if q.size > backlog {
			q.stuck = !q.awaitChange(patience)
			continue
		}
		untilPaused := pauseAfter - time.Since(q.started)
		if untilPaused <= 0 {
			break
		}
		q.awaitChange(untilPaused)
	}
	if q.size > capacity {
		q.lose(next, errTooSlow)
		return
	}
	q.push(next)
}

func (q *queue) push(next job) {
	q.jobs = append(q.jobs, next)
	q.account(next, 1)
	if len(q.jobs) == 1 {
		q.started = time.Now()
		go q.work(next)
	}
}

func (q *queue) account(j job, sign int) {
	size := sign * (j.bytes + jobOverhead)
	q.size += size
	j.from.queued += size
}

func (q *queue) lose(j job, cause error) {
	q.lost += int64(j.bytes)
	q.cause = cmp.Or(q.cause, cause)
}

// awaitChange reports whether the queue changes within limit. It unlocks the queue meanwhile.
func (q *queue) awaitChange(limit time.Duration) bool {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	changed := q.changed
	q.mu.Unlock()
	wait.For(changed, limit)
	q.mu.Lock()
	return wait.Closed(changed)
}

func (q *queue) notify() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// await waits up to limit for the jobs that are queued now. It unlocks the queue meanwhile.
func (q *queue) await(limit time.Duration) (done bool) {
	if len(q.jobs) == 0 {
		return true
	}
	reached := make(chan struct{})
	q.push(job{from: q.jobs[0].from, run: func() error {
		close(reached)
		return nil
	}})
	q.mu.Unlock()
	defer q.mu.Lock()
	return wait.For(reached, limit)
}

// flush waits up to limit for the jobs that are queued now, and not at all for a paused logger.
func (q *queue) flush(limit time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.started) < pauseAfter {
		q.await(limit)
	}
}

// close waits for the queued jobs, discards those that outlast patience, and reports every loss.
func (q *queue) close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	delivered := !q.stuck && q.await(patience)
	if !delivered && len(q.jobs) > 0 {
		q.lose(q.jobs[0], errTooSlow)
		for _, waiting := range q.jobs[1:] {
			q.lose(waiting, errTooSlow)
			q.account(waiting, -1)
		}
		q.jobs = []job{q.jobs[0]}
	}
	if q.lost == 0 {
		return nil
	}
	return fmt.Errorf("%d bytes of its output were lost: %w", q.lost, q.cause)
}

// work runs jobs until none is left.
func (q *queue) work(current job) {
	more, err := true, wait.ErrGoexit
	defer func() {
		if !more {
			return
		}
		// The job has ended this goroutine, so the next job needs another.
		if value := recover(); value != nil {
			err = fmt.Errorf("it panicked: %v", value)
		}
		next, more := q.finish(err)
		if more {
			go q.work(next)
		}
	}()
	for more {
		current, more = q.finish(current.run())
	}
}

// finish removes the job that has run, and returns the next.
func (q *queue) finish(err error) (next job, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	finished := q.jobs[0]
	if err != nil {
		q.lose(finished, fmt.Errorf("the host's logger or writer failed: %w", err))
	}
	wasFull := q.size > backlog
	q.account(finished, -1)
	q.started, q.stuck = time.Now(), false
	// Waking a write for each line would cost more than logging the line.
	if wasFull || finished.from.queued <= pace/2 {
		q.notify()
	}
	if q.lost > q.reported && time.Since(q.reportedAt) >= reportInterval {
		q.jobs[0] = q.warning(finished.from)
		q.account(q.jobs[0], 1)
		return q.jobs[0], true
	}
	q.jobs[0] = job{}
	q.jobs = q.jobs[1:]
	if len(q.jobs) == 0 {
		q.jobs = nil
		return job{}, false
	}
	return q.jobs[0], true
}

// warning returns a job that logs the losses since the warning before.
func (q *queue) warning(from *Output) job {
	bytes, cause := q.lost-q.reported, q.cause
	q.reported, q.reportedAt = q.lost, time.Now()
	return from.record(slog.LevelWarn, "some of the plugin's output was lost", "bytes", bytes, "error", cause)
}
