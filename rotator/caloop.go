package rotator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

var errSlowStore = fmt.Errorf("%w: the store answers too slowly to confirm the CA", api.ErrUnavailable)

// followCA looks at the stored CA when it changes, when a step is due, when
// somebody asks, and often enough to keep the view fresh. It alone publishes views.
func (r *Rotator) followCA(ctx context.Context) {
	for _, ref := range []secrets.Ref{r.installation.CASecret(), r.installation.TrustConfigMap()} {
		r.tasks.run(func(ctx context.Context) { r.follow(ctx, ref, &caWatcher{wake: r.wakeCA}, nil) })
	}
	keeper := &keeper{Rotator: r}
	complaints := &complaints{Rotator: r}
	for failures := 0; ; {
		v := *r.view.Load()
		v.lookedAt, v.replaced = time.Now(), make(chan struct{})
		wall := r.now().Round(0)

		state, err := keeper.sync(ctx)
		if ctx.Err() != nil {
			return
		}
		v.err, v.skew, v.stuck = err, keeper.skew, keeper.stuck
		switch {
		case state != nil: // even if something could not be written
			v.err, v.confirmedAt, v.confirmedWall = nil, v.lookedAt, wall
			if state != v.state {
				v.edition = v.next(state)
			}
		case errors.Is(err, api.ErrCAUnusable), errors.Is(err, api.ErrClockSkew):
			v.confirmedAt, v.confirmedWall = time.Time{}, time.Time{}
		}
		r.publish(&v)

		var wait time.Duration
		if err == nil {
			complaints.withdraw()
			failures, wait = 0, r.untilNextLook(state)
		} else {
			complaints.lodge(err)
			failures++
			wait = backoff(failures, 2*time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.syncNow:
		case <-time.After(wait):
		}
	}
}

func (r *Rotator) publish(v *view) {
	old := r.view.Swap(v)
	if v.edition != old.edition {
		close(old.changed)
	}
	close(old.replaced)
}

func (r *Rotator) untilNextLook(state *secrets.State) time.Duration {
	policy, now := state.Policy(), r.now()
	wait := policy.MaxStaleness() / 3
	if r.Leading() {
		wait = min(wait, state.Authority.Next(policy, now).At.Sub(now))
	}
	return max(wait, 10*time.Millisecond)
}

// A caWatcher has followCA look again when one object changes. What the watch
// says is never believed, since it may lag.
type caWatcher struct {
	wake    func()
	version string
}

func (w *caWatcher) Listed(objects []*secrets.Object, _ time.Time) {
	if len(objects) == 0 {
		w.saw("")
	} else {
		w.Changed(objects[0])
	}
}

func (w *caWatcher) Changed(obj *secrets.Object) { w.saw(obj.ResourceVersion) }
func (w *caWatcher) Deleted(*secrets.Object)     { w.saw("") }

func (w *caWatcher) saw(version string) {
	if version != w.version {
		w.version = version
		w.wake()
	}
}
