package remote

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"

	"github.com/rotorca/rotorca/api"
)

const (
	// sweepInterval is short, and the sweep reads the wall clock, so that a machine
	// that wakes from sleep catches up at once.
	sweepInterval = 500 * time.Millisecond
	sweepWorkers  = 8
	// maxRetryInterval separates the attempts at a renewal that keeps failing.
	maxRetryInterval = 10 * time.Second
	// renewalTimeout ends a renewal to which the service never answers.
	renewalTimeout = time.Minute
)

var errNoAnswer = fmt.Errorf("%w: the service has not signed the operator certificate within %s", api.ErrUnavailable, renewalTimeout)

// operators are the client's operator certificates.
type operators struct {
	life  context.Context
	trust *trust
	log   logr.Logger
	sign  func(context.Context, secret) (*certificate, error)

	mu      sync.RWMutex
	holders map[secret]*holder
}

func (o *operators) holder(s secret) *holder {
	o.mu.RLock()
	h := o.holders[s]
	o.mu.RUnlock()
	if h != nil {
		return h
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.holders == nil {
		o.holders = map[secret]*holder{}
	}
	if o.holders[s] == nil {
		o.holders[s] = &holder{secret: s, lastUsed: time.Now()}
	}
	return o.holders[s]
}

// A renewal is one request for a certificate, shared by all who need it.
type renewal struct {
	done chan struct{} // closed once err is set
	err  error
}

// renew starts a renewal, or joins the one in flight.
func (o *operators) renew(h *holder) *renewal {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.renewal != nil {
		return h.renewal
	}
	r := &renewal{done: make(chan struct{})}
	h.renewal = r
	go func() {
		defer close(r.done)
		ctx, cancel := context.WithTimeout(o.life, renewalTimeout)
		defer cancel()
		switch issued, err := o.sign(ctx, h.secret); {
		case err == nil:
			h.held.Store(issued)
		case o.life.Err() != nil:
			r.err = errStopped
		case ctx.Err() != nil:
			r.err = errNoAnswer
		default:
			r.err = err
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.renewal = nil
	}()
	return r
}

// run renews certificates ahead of time until the client stops.
func (o *operators) run() {
	for pause(o.life, sweepInterval) {
		var workers errgroup.Group
		workers.SetLimit(sweepWorkers)
		for _, h := range o.sweep(time.Now()) {
			workers.Go(func() error {
				r := o.renew(h)
				<-r.done
				if h.refused = isRefusal(r.err); r.err != nil && o.life.Err() == nil {
					o.log.Error(r.err, "Cannot renew an operator certificate", "namespace", h.secret.namespace, "profile", h.secret.profile)
				}
				return nil
			})
		}
		_ = workers.Wait() // they return nil
	}
}

// isRefusal reports whether the service turned down the namespace or the profile,
// as it will for good once a tenant has gone.
func isRefusal(err error) bool {
	switch api.ReasonOf(err) {
	case api.ErrPermissionDenied, api.ErrUnknownProfile, api.ErrNamespaceNotAllowed, api.ErrNamespaceNotFound, api.ErrNamespaceTerminating:
		return true
	default:
		return false
	}
}

// sweep returns the holders that are due, and forgets those that have gone unused
// for a lifetime. Their next use starts again.
func (o *operators) sweep(now time.Time) (due []*holder) {
	view, generation := o.trust.view.Load(), o.trust.generation.Load()
	o.mu.Lock()
	defer o.mu.Unlock()
	for s, h := range o.holders {
		if h.used.Swap(false) {
			h.lastUsed = now
		}
		switch held := h.held.Load(); {
		case held == nil:
			if now.Sub(h.lastUsed) > renewalTimeout {
				delete(o.holders, s)
			}
		case now.Sub(h.lastUsed) > held.lifetime:
			delete(o.holders, s)
		case len(view.roots) == 0: // nothing can be signed
		case held == h.lastDue && h.refused && !h.lastUsed.After(h.lastTried): // until it is wanted again
		case held == h.lastDue && now.Sub(h.lastTried) < min(held.lifetime/20, maxRetryInterval):
		case now.After(held.renewAt), held.generation < generation: // which may be about to be distrusted
			h.lastDue, h.lastTried = held, now
			due = append(due, h)
		}
	}
	return due
}
