package rotator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/rotorca/rotorca/api"
)

const (
	// releaseGrace is how long a Release has to finish before the leader does it.
	releaseGrace = 3 * time.Second
	// slowestRepair bounds the writes that a tenant can cause by undoing its Secret.
	slowestRepair = 3 * time.Second
	// slowestRetry bounds the wait after a failure.
	slowestRetry = 30 * time.Second
)

// upkeep is the leader's work on Secrets: renewal, repair and eager minting.
// What the watch reports goes before what a sweep finds, so a repair does not
// wait for a rotation's reissue to end.
type upkeep struct {
	*Rotator
	queue    priorityqueue.PriorityQueue[key]
	shutDown func() // the queue panics if it is shut down twice

	mu       sync.Mutex
	setbacks map[key]setback
}

// A setback holds off the next write to a Secret that keeps failing or being undone.
type setback struct {
	count int
	until time.Time
}

func newUpkeep(r *Rotator) *upkeep {
	queue := priorityqueue.New[key]("")
	return &upkeep{Rotator: r, queue: queue, shutDown: sync.OnceFunc(queue.ShutDown), setbacks: map[key]setback{}}
}

// secretChanged tells subscribers and the leader's queue of a change in the inventory.
func (r *Rotator) secretChanged(k key, old, now *entry) {
	if revision := now.revision(); revision != old.revision() {
		r.changes.Publish(k, api.Change{Namespace: k.namespace, Profile: k.profile, Revision: revision})
	}
	if u := r.upkeep.Load(); u != nil {
		u.add(k, 0)
	}
}

func (r *Rotator) namespaceChanged(name string) {
	if u := r.upkeep.Load(); u != nil {
		for _, p := range r.view.Load().state.Profiles {
			if needsNamespaces(p) {
				u.queue.Add(key{name, p.Name})
			}
		}
	}
}

func (u *upkeep) add(k key, after time.Duration) {
	u.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(1), After: after}, k)
}

// run sweeps when the CA changes, and often enough to find each renewal soon
// after it falls due, whatever the clock has done.
func (u *upkeep) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	defer u.shutDown()
	running.Go(func() { u.dispatch(ctx, &running) })

	var swept *terms
	for {
		v := u.view.Load()
		u.mu.Lock()
		maps.DeleteFunc(u.setbacks, func(_ key, s setback) bool { return v.terms != swept || time.Since(s.until) > slowestRetry })
		u.mu.Unlock()
		swept = v.terms
		u.sweep(ctx, v)

		select {
		case <-ctx.Done():
			return
		case <-v.changed:
		case <-time.After(min(v.state.Policy().ShortestLeaf/40, 2*time.Second)):
		}
	}
}

// sweep queues every Secret that needs work. Verdicts are kept, so after the
// first sweep under the same terms it only compares times.
func (u *upkeep) sweep(ctx context.Context, v *view) {
	entries := u.inventory.snapshot()
	for _, p := range v.state.Profiles {
		candidates := u.config.Mint
		if p.Eager && p.Namespaces != nil {
			candidates = p.Namespaces
		} else if p.Eager {
			candidates = slices.Concat(candidates, u.namespaces.names())
		}
		for _, namespace := range candidates {
			if k := (key{namespace, p.Name}); entries[k] == nil {
				entries[k] = nil
			}
		}
	}
	for k, e := range entries {
		if closed(ctx.Done()) || closed(v.changed) {
			return
		}
		if u.heldOff(k) <= 0 && u.flights.get(k) == nil && u.needsWork(v, k, e) {
			u.queue.Add(k)
		}
	}
}

// needsWork reports whether the leader should write to a Secret now: to put it
// in order, or to finish a Release whose replica did not.
func (u *upkeep) needsWork(v *view, k key, e *entry) bool {
	p, err := v.state.Profile(k.profile)
	if err != nil {
		return false
	}
	if e != nil && e.presence == released {
		return e.obj.DeletionTimestamp == nil && time.Since(e.seenAt) > releaseGrace
	}
	return e.need(v.terms, p, 0, u.now()) != "" && u.keeps(k, e, p)
}

// keeps reports whether the leader is to keep a Secret in order. Its entry may be nil.
func (r *Rotator) keeps(k key, e *entry, p Profile) bool {
	if r.namespaces.rulesOut(p, k.namespace) || e != nil && e.presence == released {
		return false
	}
	return e != nil && e.wanted && e.presence != vanished || r.unbidden(k.namespace, p)
}

// unbidden reports whether a profile is minted with no trigger, if it is allowed.
func (r *Rotator) unbidden(namespace string, p Profile) bool {
	return slices.Contains(r.config.Mint, namespace) || p.Eager && (!needsNamespaces(p) || r.namespaces.live(namespace))
}

func (u *upkeep) dispatch(ctx context.Context, running *sync.WaitGroup) {
	for {
		k, shutdown := u.queue.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		if work := u.prepare(ctx, k); work != nil {
			running.Go(func() {
				defer u.queue.Done(k)
				work()
			})
		} else {
			u.queue.Done(k)
		}
	}
}

// prepare returns what is to be done about k, once the pacer allows it, or nil.
func (u *upkeep) prepare(ctx context.Context, k key) (work func()) {
	if wait := u.heldOff(k); wait > 0 {
		u.add(k, wait)
		return nil
	}
	if f := u.flights.get(k); f != nil {
		return func() {
			if u.tasks.await(ctx, f.done) == nil {
				u.add(k, 0)
			}
		}
	}
	v := u.view.Load()
	e, _ := u.inventory.get(k)
	if !u.needsWork(v, k, e) || v.err != nil && v.confirmedAt.IsZero() { // followCA has said why; a sweep comes back to it
		return nil
	}
	undone := u.undone(v, k, e)
	yield, err := u.pacer.admit(ctx)
	if err != nil {
		return nil
	}
	return func() {
		defer yield()
		f, own := u.fly(k, forUpkeep, func(ctx context.Context) (outcome, error) {
			if e != nil && e.presence == released {
				return outcome{}, u.release(ctx, k, forUpkeep)
			}
			if e == nil || !e.wanted {
				u.inventory.expect(k)
			}
			return u.settle(ctx, k, forUpkeep, 0)
		})
		switch {
		case u.tasks.await(ctx, f.done) != nil || !own:
		case f.err != nil:
			u.add(k, u.holdOff(k, min(slowestRetry, v.state.Policy().ShortestLeaf/10)))
		case undone:
			u.holdOff(k, min(slowestRepair, v.state.Policy().ShortestLeaf/4))
		}
	}
}

// undone reports whether a Secret needed a write from the moment it was seen. So
// does an old one that a tenant has put back, though it looks merely due.
func (u *upkeep) undone(v *view, k key, e *entry) bool {
	p, err := v.state.Profile(k.profile)
	return err == nil && e != nil && e.seenAt.After(v.terms.since) && e.need(v.terms, p, 0, u.now().Add(-time.Since(e.seenAt))) != ""
}

func (u *upkeep) heldOff(k key) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	if s, ok := u.setbacks[k]; ok {
		return time.Until(s.until)
	}
	return 0
}

// holdOff doubles the wait before k's next write, up to limit, and returns it.
func (u *upkeep) holdOff(k key, limit time.Duration) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	count := u.setbacks[k].count + 1
	wait := backoff(count, limit)
	u.setbacks[k] = setback{count, time.Now().Add(wait)}
	return wait
}
