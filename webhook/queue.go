package webhook

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// workers is how many items of one queue are handled at once.
const workers = 8

// A queue retries each item that fails, with a backoff of up to ten seconds.
type queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
}

// newQueue returns a queue that must be served. It has no name, and so no
// metrics that could collide with those of a controller or another installation.
func newQueue[K comparable]() queue[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](100*time.Millisecond, 10*time.Second)
	return queue[K]{workqueue.NewTypedRateLimitingQueue(backoff)}
}

// serve handles items until ctx ends.
func (q queue[K]) serve(ctx context.Context, handle func(context.Context, K) error) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, stop := q.Get(); !stop && ctx.Err() == nil; key, stop = q.Get() {
				if handle(ctx, key) != nil {
					q.AddRateLimited(key)
				} else {
					q.Forget(key)
				}
				q.Done(key)
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	running.Wait()
}

// sleep waits for the duration, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
