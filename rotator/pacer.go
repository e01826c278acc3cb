package rotator

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// lanes is how many background writes run at once when nothing is in their way.
	lanes = 8
	// courtesy is how long after a trigger they keep to two at once.
	courtesy = time.Second
	// caution is how long after the pause for a 429 they keep to one.
	caution = 5 * time.Second
	// patience is how long a write keeps its lane, so that namespaces in which
	// writes hang cannot fill them all.
	patience = 500 * time.Millisecond
	// longestPause bounds what a Retry-After can ask for.
	longestPause = 30 * time.Second
)

// The pacer spaces out background writes: under the configured limit, behind
// triggers, and away from an API server that has answered 429.
type pacer struct {
	limit *rate.Limiter
	lanes *semaphore.Weighted

	triggeredAt, pausedUntil atomic.Pointer[time.Time]
}

func newPacer(writesPerSecond float64) *pacer {
	p := &pacer{limit: rate.NewLimiter(rate.Limit(writesPerSecond), int(max(1, min(writesPerSecond, 2*lanes)))), lanes: semaphore.NewWeighted(lanes)}
	p.triggeredAt.Store(&time.Time{})
	p.pausedUntil.Store(&time.Time{})
	return p
}

// triggered says that a caller is waiting for the store.
func (p *pacer) triggered() { p.triggeredAt.Store(new(time.Now())) }

// heed pauses background writes if err is a 429.
func (p *pacer) heed(err error) {
	if err != nil && apierrors.IsTooManyRequests(err) {
		seconds, _ := apierrors.SuggestsClientDelay(err)
		p.pausedUntil.Store(new(time.Now().Add(min(time.Duration(max(seconds, 1))*time.Second, longestPause))))
	}
}

// admit waits until a background write may start. Call yield when it has ended.
func (p *pacer) admit(ctx context.Context) (yield func(), err error) {
	if err := p.limit.Wait(ctx); err != nil {
		return nil, err
	}
	width := int64(1)
	if time.Since(*p.pausedUntil.Load()) < caution {
		width = lanes
	} else if time.Since(*p.triggeredAt.Load()) < courtesy {
		width = lanes / 2
	}
	if err := p.lanes.Acquire(ctx, width); err != nil {
		return nil, err
	}
	release := sync.OnceFunc(func() { p.lanes.Release(width) })
	if pause := time.Until(*p.pausedUntil.Load()); pause > 0 && !sleep(ctx, pause) {
		release()
		return nil, ctx.Err()
	}
	timer := time.AfterFunc(patience, release)
	return func() {
		timer.Stop()
		release()
	}, nil
}
