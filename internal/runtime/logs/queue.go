package logs

import (
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	// queueSize bounds the bytes that wait for the host's logger.
	queueSize = 2 << 20
	// pace is how far a plugin may run ahead of a logger that is making progress. It is small,
	// because what is still queued when the plugin is closed may not be delivered in time.
	pace = 16 << 10
	// jobOverhead is what a queued job costs beside its text.
	jobOverhead = 96
	// stallLimit is how long one job may take before the logger counts as stalled.
	stallLimit = time.Second
)

// Queue stands between a plugin's processes and the host's logger or writers,
// which are the host's own code and may block. The zero value is ready.
//
// A slow logger slows a plugin that prints. A stalled logger
// loses what does not fit in the queue, since the plugin could otherwise not even print its panic and exit.
type Queue struct {
	mu   sync.Mutex
	jobs []job
	size int
	// started is when the running job began. It is zero while there is no worker.
	started time.Time
	// finished is closed when the running job has ended, and is made only if someone waits for that.
	finished chan struct{}
	// added and done count jobs, so that a flush need not wait for later ones.
	added, done uint64
}

type job struct {
	size int
	run  func()
}

// add queues a job, and reports false if there is no room. While patient returns
// true, it waits for the logger for as long as the logger makes progress.
func (q *Queue) add(size int, run func(), patient func() bool) bool {
	size += jobOverhead
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size > pace && patient() && q.awaitProgress(stallLimit) { //nolint:revive // The condition does the waiting.
	}
	if q.size > 0 && q.size+size > queueSize {
		return false
	}
	q.jobs, q.size = append(q.jobs, job{size, run}), q.size+size
	if q.added++; q.started.IsZero() {
		q.started = time.Now()
		go q.work()
	}
	return true
}

// Flush waits up to limit for the jobs that are queued now, and not at all for a stalled logger.
func (q *Queue) Flush(limit time.Duration) {
	deadline := time.Now().Add(limit)
	q.mu.Lock()
	defer q.mu.Unlock()
	for last := q.added; q.done < last && q.awaitProgress(time.Until(deadline)); { //nolint:revive // The condition does the waiting.
	}
}

// awaitProgress reports whether the running job ends within limit and before it has stalled. It unlocks q.mu meanwhile.
func (q *Queue) awaitProgress(limit time.Duration) bool {
	if limit = min(limit, stallLimit-time.Since(q.started)); limit <= 0 {
		return false
	}
	if q.finished == nil {
		q.finished = make(chan struct{})
	}
	finished := q.finished
	q.mu.Unlock()
	defer q.mu.Lock()
	return wait.For(finished, limit)
}

func (q *Queue) work() {
	more := true
	defer func() {
		if more && q.finish() { // The job called runtime.Goexit, so the next one needs a new goroutine.
			go q.work()
		}
	}()
	for more {
		q.mu.Lock()
		next := q.jobs[0]
		q.mu.Unlock()
		next.run()
		more = q.finish()
	}
}

// finish removes the job that has run, and reports whether another is waiting.
func (q *Queue) finish() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.size -= q.jobs[0].size
	q.jobs[0] = job{}
	q.jobs, q.done, q.started = q.jobs[1:], q.done+1, time.Now()
	if q.finished != nil {
		close(q.finished)
		q.finished = nil
	}
	if len(q.jobs) == 0 {
		q.jobs, q.started = nil, time.Time{}
	}
	return len(q.jobs) > 0
}
