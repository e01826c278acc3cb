package rotator

import (
	"context"
	"time"

	"github.com/rotorca/rotorca/secrets"
)

// follow watches until ctx ends, or until giveUp, which may be nil, accepts a
// failure. From any other failure until the next list, the watch counts as
// broken: a leader cannot renew or repair what it does not see, nor report on it.
func (r *Rotator) follow(ctx context.Context, match secrets.Ref, w secrets.Watcher, giveUp func(error) bool) {
	var (
		broken   bool
		loggedAt time.Time
	)
	mended := func() {
		if broken {
			broken = false
			r.watches.broken.Add(-1)
		}
	}
	defer mended()
	secrets.Follow(ctx, r.store, match, &hooked{Watcher: w, listed: mended, changed: func() {}}, func(err error) (retry bool) {
		if giveUp != nil && giveUp(err) {
			return false
		}
		if !broken {
			broken = true
			r.watches.broken.Add(1)
		}
		if time.Since(loggedAt) > time.Minute {
			loggedAt = time.Now()
			r.log.Info("A watch broke off and is being started again", "watch", match.String(), "because", err.Error())
		}
		return true
	})
}

// A hooked Watcher also says when it has been told something.
type hooked struct {
	secrets.Watcher
	listed, changed func()
}

func (h *hooked) Listed(objects []*secrets.Object, began time.Time) {
	h.Watcher.Listed(objects, began)
	h.listed()
}

func (h *hooked) Changed(obj *secrets.Object) {
	h.Watcher.Changed(obj)
	h.changed()
}
