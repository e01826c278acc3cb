package webhook

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
)

// workers is how many items of one queue are handled at once.
const workers = 8

// A queue retries each item that fails, with a backoff of up to ten seconds. A
// namespace has one worker at a time, and then goes to the back of the line, so
// that however many items a tenant has, it costs another tenant one turn at most.
type queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
}

// newQueue returns a queue that must be served. It has no name, and so no
// metrics that could collide with those of a controller or another installation.
func newQueue[K comparable](namespaceOf func(K) string) queue[K] {
	fair := &turns[K]{TypedInterface: workqueue.NewTyped[string](), namespaceOf: namespaceOf, lines: map[string][]K{}, waiting: sets.New[K]()}
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Queue: fair})
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](100*time.Millisecond, 10*time.Second)
	return queue[K]{workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[K]{DelayingQueue: delaying})}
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

// turns makes a work queue of namespaces into one of their items. A namespace is
// queued only while its line has an item.
type turns[K comparable] struct {
	workqueue.TypedInterface[string]
	namespaceOf func(K) string

	mu      sync.Mutex
	lines   map[string][]K // by namespace, oldest first
	waiting sets.Set[K]    // all that is in the lines
}

func (t *turns[K]) Add(item K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting.Has(item) {
		return
	}
	namespace := t.namespaceOf(item)
	t.waiting.Insert(item)
	t.lines[namespace] = append(t.lines[namespace], item)
	t.TypedInterface.Add(namespace)
}

func (t *turns[K]) Get() (item K, shutdown bool) {
	namespace, shutdown := t.TypedInterface.Get()
	if shutdown {
		return item, true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	line := t.lines[namespace]
	t.waiting.Delete(line[0])
	if len(line) == 1 {
		delete(t.lines, namespace)
	} else {
		t.lines[namespace] = line[1:]
		t.TypedInterface.Add(namespace) // which takes effect at Done
	}
	return line[0], false
}

func (t *turns[K]) Done(item K) { t.TypedInterface.Done(t.namespaceOf(item)) }

// sleep waits for the duration, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
