package webhook

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

// storedState keeps a replica whose watch lags from writing an old bundle.
//
// A writer sees an object, then reads the stored State, then writes on the
// condition that the object is unchanged. Whatever bundle the object held came
// from a State stored before that read, so the write never takes it backwards.
type storedState struct {
	rotator *rotator.Rotator
	mu      sync.Mutex // for one read at a time
	last    atomic.Pointer[reading]
}

// A reading holds for as long as the rotator's own State stays the same.
type reading struct {
	own, latest *secrets.State
	began       time.Time
}

// known returns the latest State known without a request, or nil before the first.
func (s *storedState) known() *secrets.State {
	own, _ := s.rotator.State()
	if last := s.last.Load(); last != nil && last.own == own {
		return last.latest
	}
	return own
}

// since returns a State no older than what was stored at the time given, or a
// second ago if that is later. Callers that come together share one read.
func (s *storedState) since(ctx context.Context, at time.Time) (*secrets.State, error) {
	called := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	own, _ := s.rotator.State()
	if last := s.last.Load(); last != nil && last.own == own && last.began.After(at) && called.Sub(last.began) < time.Second {
		return last.latest, nil
	}

	// The mirror can lag the Secret, and the Secret can be lost or an old backup.
	next := &reading{own: own, latest: own, began: time.Now()}
	installation := s.rotator.Installation()
	places := []secrets.Ref{installation.CASecret(), installation.TrustConfigMap()}
	var failures []error
	for _, ref := range places {
		state, _, err := installation.Read(ctx, s.rotator.Store(), ref)
		if err != nil {
			failures = append(failures, err)
		} else if state.Authority.Key = nil; state.Supersedes(next.latest) {
			next.latest = state
		}
	}
	if len(failures) == len(places) {
		return nil, fmt.Errorf("confirm that the bundle is the latest: %w", errors.Join(failures...))
	}
	s.last.Store(next)
	return next.latest, nil
}
