package review

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

const reviewTimeout = 10 * time.Second

// recent is a map that forgets its least recently used entry when it is full.
// It is safe for concurrent use.
type recent[K comparable, V any] struct{ cache *lru.Cache }

func newRecent[K comparable, V any](size int) *recent[K, V] { return &recent[K, V]{lru.New(size)} }

func (r *recent[K, V]) get(key K) (V, bool) {
	found, _ := r.cache.Get(key)
	value, ok := found.(V)
	return value, ok
}

func (r *recent[K, V]) put(key K, value V) { r.cache.Add(key, value) }
func (r *recent[K, V]) remove(key K)       { r.cache.Remove(key) }

// A memo remembers answers, and has those who ask the same share one review.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	answers *recent[K, *answer[V]]
}

type answer[V any] struct {
	done  chan struct{} // closed once the rest is set
	value V
	err   error
	until time.Time
}

func newMemo[K comparable, V any](size int) *memo[K, V] {
	return &memo[K, V]{answers: newRecent[K, *answer[V]](size)}
}

// get returns the answer for key. If there is none and admit agrees, it starts
// review, which says how long its answer holds. A review outlives the context of
// whoever started it, since others may be waiting.
func (m *memo[K, V]) get(ctx context.Context, key K, admit func() error, review func(context.Context) (V, time.Duration, error)) (V, error) {
	var none V
	m.mu.Lock()
	a, ok := m.answers.get(key)
	if !ok || a.ready() && !time.Now().Before(a.until) {
		if err := admit(); err != nil {
			m.mu.Unlock()
			return none, err
		}
		a = &answer[V]{done: make(chan struct{})}
		m.answers.put(key, a)
		go a.fill(context.WithoutCancel(ctx), review)
	}
	m.mu.Unlock()

	if !a.ready() {
		select {
		case <-a.done:
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
	return a.value, a.err
}

func (a *answer[V]) ready() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *answer[V]) fill(ctx context.Context, review func(context.Context) (V, time.Duration, error)) {
	defer close(a.done)
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	var holds time.Duration
	a.value, holds, a.err = review(ctx)
	a.until = time.Now().Add(holds)
}
