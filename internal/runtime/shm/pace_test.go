package shm

import (
	"testing"
	"time"
)

// simulation drives a pace on a clock of its own.
type simulation struct {
	now time.Duration
	// spinning is the time that has gone into spins, and spins counts those that found the answer.
	spinning time.Duration
	spins    int
}

func simulate(t *testing.T) *simulation {
	s, realClock := &simulation{now: time.Hour}, clock
	clock, yieldCore = func() time.Duration { return s.now }, func() {}
	t.Cleanup(func() { clock, yieldCore = realClock, yield })
	return s
}

// call makes a call whose answer takes some time, during which each yield takes another.
func (s *simulation) call(p *pace, cores int, answer, yield time.Duration) {
	p.cores, p.coresAt = cores, s.now
	tempo := p.beginCall()
	began := s.now
	if p.linger(tempo, false, func() bool { s.now += yield; return s.now-began >= answer }) {
		s.spins++
	} else {
		p.sleep()
	}
	s.spinning, s.now = s.spinning+s.now-began, max(s.now, began+answer)
	p.endCall()
}

func TestPace(t *testing.T) {
	const calls, quick, microsecond = 100_000, 10 * time.Microsecond, time.Microsecond
	for _, test := range []struct {
		name                 string
		cores, callers       int
		answer, yield, pause time.Duration
		// spins is whether nearly every call should spin. If not, spinning may take a fiftieth of the time.
		spins bool
	}{
		{"quick calls", 2, 1, quick, microsecond, 0, true},
		{"callers with cores of their own", 8, 4, quick, microsecond, 0, true},
		{"more callers than cores", 2, 4, quick, microsecond, 0, false},
		{"one core", 1, 1, quick, microsecond, 0, false},
		{"a call a millisecond", 2, 1, quick, microsecond, time.Millisecond, false},
		{"a slow handler", 2, 1, 20 * quick, microsecond, 0, false},
		{"every core is busy", 2, 1, 5 * quick, 3 * time.Millisecond, 0, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			s, paces := simulate(t), make([]pace, test.callers)
			began := s.now
			for i := range calls {
				s.call(&paces[i%test.callers], test.cores, test.answer, test.yield)
				s.now += test.pause
			}
			if share := float64(s.spinning) / float64(s.now-began); test.spins && s.spins < calls*99/100 || !test.spins && share > 0.02 {
				t.Errorf("%d of %d calls ended in a spin, and spinning took %.3f of the time", s.spins, calls, share)
			}
		})
	}
}

func TestSpinningResumesAndSurvivesAHiccup(t *testing.T) {
	s, p := simulate(t), new(pace)
	for range 100_000 {
		s.call(p, 2, 50*time.Microsecond, 3*time.Millisecond)
	}
	for until := s.now + maxPause + time.Second; s.now < until; {
		s.call(p, 2, 10*time.Microsecond, time.Microsecond)
	}
	s.call(p, 2, 10*time.Microsecond, 3*time.Millisecond)
	s.spins = 0
	for range 100 {
		s.call(p, 2, 10*time.Microsecond, time.Microsecond)
	}
	if s.spins < 98 {
		t.Errorf("%d of 100 quick calls ended in a spin, want nearly all", s.spins)
	}
}
