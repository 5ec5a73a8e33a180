// Package bounded holds what a host keeps on behalf of a confined plugin, within limits that the
// plugin cannot raise.
package bounded

import "sync"

const (
	// MapSize is how many of the most recently used keys a [Map] is sure to keep.
	MapSize = 4096
	// LogSize is how many different records a [Log] passes on.
	LogSize = 100
)

// Map forgets the keys that have gone unused for longest. The zero Map is empty, and a Map is safe
// for concurrent use.
type Map[K comparable, V any] struct {
	mu           sync.Mutex
	newer, older map[K]V
}

// Put stores a value.
func (m *Map[K, V]) Put(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.put(key, value)
}

// Get returns a value, which counts as a use of its key.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, found = m.newer[key]
	if found {
		return value, true
	}
	value, found = m.older[key]
	if found {
		m.put(key, value)
	}
	return value, found
}

func (m *Map[K, V]) put(key K, value V) {
	if m.newer == nil || len(m.newer) == MapSize {
		m.older, m.newer = m.newer, map[K]V{}
	}
	m.newer[key] = value
}

// Log passes on one record for each subject, and says so when it stops at its limit.
type Log struct {
	// Warn has the arguments of [log/slog.Warn].
	Warn func(message string, args ...any)

	mu   sync.Mutex
	seen map[string]bool
}

// Once logs a record, unless the subject has had a record or the log is full.
func (l *Log) Once(subject, message string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.seen[subject] || len(l.seen) == LogSize {
		return
	}
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	l.seen[subject] = true
	if len(l.seen) == LogSize {
		args = append(args, "note", "further refusals of this kind are not logged")
	}
	l.Warn(message, args...)
}
