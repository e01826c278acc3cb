package rotator

import (
	"context"
	"sync"
	"time"
)

// flightTimeout bounds one piece of work on a Secret, with all its attempts.
const flightTimeout = 20 * time.Second

// flights lets one piece of work at a time run for each Secret.
type flights struct {
	mu     sync.Mutex
	active map[key]*flight
}

// A flight belongs to the Rotator and not to a caller, so that one caller's
// giving up does not fail the others who wait for it.
type flight struct {
	purpose purpose
	began   time.Time
	done    chan struct{} // the flight closes it, having set the rest
	outcome outcome
	err     error
}

// A purpose is why a flight was started.
type purpose int

const (
	forTrigger purpose = iota
	forUpkeep
	forRelease
)

// fly starts work for k, or else returns the flight that is under way.
func (r *Rotator) fly(k key, why purpose, work func(context.Context) (outcome, error)) (f *flight, own bool) {
	r.flights.mu.Lock()
	defer r.flights.mu.Unlock()
	if f := r.flights.active[k]; f != nil {
		return f, false
	}
	if r.flights.active == nil {
		r.flights.active = map[key]*flight{}
	}
	f = &flight{purpose: why, began: time.Now(), done: make(chan struct{})}
	r.flights.active[k] = f

	r.tasks.run(func(running context.Context) {
		ctx, cancel := context.WithTimeout(running, flightTimeout)
		defer cancel()
		if f.outcome, f.err = work(ctx); f.err != nil {
			if running.Err() != nil {
				f.err = errStopped
			} else {
				f.err = r.report(k, why, f.err)
			}
		}
		r.flights.mu.Lock()
		delete(r.flights.active, k)
		r.flights.mu.Unlock()
		close(f.done)
	})
	return f, true
}

func (fs *flights) get(k key) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.active[k]
}
