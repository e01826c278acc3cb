package rotator

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rotorca/rotorca/api"
)

var errStopped = fmt.Errorf("%w: the rotator has stopped", api.ErrUnavailable)

// tasks are a Rotator's goroutines, which all end before Start returns.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex // orders run before stop
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// run starts task, unless the Rotator has stopped.
func (t *tasks) run(task func(context.Context)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.ctx.Err() == nil {
		t.running.Go(func() { task(t.ctx) })
	}
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// await waits until done is closed, ctx ends or the Rotator stops.
func (t *tasks) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-t.ctx.Done():
		return errStopped
	}
}

// sleep waits for d, and reports whether ctx is still going.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// backoff returns the delay after a number of failures in a row.
func backoff(failures int, limit time.Duration) time.Duration {
	return min(25*time.Millisecond<<min(failures, 20), limit)
}
