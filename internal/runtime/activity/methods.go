package activity

import (
	"math/bits"
	"time"
)

const (
	// maxMethods bounds what a host that forwards calls of any name can make it keep.
	maxMethods = 1000
	// Each doubling of a duration has 1<<finerBits buckets, so a quantile is within 7% of the truth.
	finerBits = 3
	// buckets reach from a microsecond to over four hours, and the last takes anything longer.
	buckets = 32 << finerBits
)

var epoch = time.Now()

// Now reads only the monotonic clock, which takes half the time of [time.Now].
func Now() time.Duration { return time.Since(epoch) }

// Method has the figures of one method's calls that have ended.
type Method struct {
	Totals
	Total, Median, P99, Max time.Duration
}

// Methods has each method that has had a call, by its path.
type Methods map[string]Method

// record gathers a [Method].
type record struct {
	totals     [outcomes]int64
	total, max time.Duration
	histogram  [buckets]int64
}

// note needs the lock.
func (a *Activity) note(method string, outcome Outcome, took time.Duration) {
	r := a.methods[method]
	if r == nil {
		if len(a.methods) == maxMethods {
			return
		}
		if a.methods == nil {
			a.methods = map[string]*record{}
		}
		r = new(record)
		a.methods[method] = r
	}
	a.summary = nil
	r.totals[outcome]++
	r.total += took
	r.max = max(r.max, took)
	r.histogram[bucketOf(took)]++
}

// Methods returns nil if no call has ended. The result is shared, and must not be changed.
func (a *Activity) Methods() *Methods {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.summary != nil || a.methods == nil {
		return a.summary
	}
	methods := make(Methods, len(a.methods))
	for path, r := range a.methods {
		methods[path] = Method{
			Totals: totalsOf(r.totals), Total: r.total, Median: r.percentile(50), P99: r.percentile(99), Max: r.max,
		}
	}
	a.summary = &methods
	return a.summary
}

func totalsOf(t [outcomes]int64) Totals {
	return Totals{t[Succeeded], t[Failed], t[Canceled], t[TimedOut], t[Crashed]}
}

func (r *record) percentile(percent int64) time.Duration {
	var count, seen int64
	for _, calls := range r.totals {
		count += calls
	}
	for bucket, calls := range r.histogram[:buckets-1] {
		seen += calls
		if seen*100 >= count*percent {
			return min((startOf(bucket)+startOf(bucket+1))/2, r.max)
		}
	}
	return r.max
}

// bucketOf takes the leading bits of a number of microseconds, as a floating-point number would.
func bucketOf(d time.Duration) int {
	micros := uint64(d / time.Microsecond)
	shift := max(bits.Len64(micros)-finerBits-1, 0)
	return min(shift<<finerBits+int(micros>>shift), buckets-1)
}

func startOf(bucket int) time.Duration {
	shift := max(bucket>>finerBits-1, 0)
	return time.Duration(bucket-shift<<finerBits) << shift * time.Microsecond
}
