// Package fanout delivers values to subscribers that may be slow.
package fanout

import (
	"context"
	"sync"
)

// A Hub passes each published value to every subscriber. Publishing never
// blocks: a subscriber that falls behind keeps only the latest value of each
// key. The zero Hub is ready to use.
type Hub[K comparable, V any] struct {
	mu          sync.Mutex
	subscribers map[*backlog[K, V]]struct{}
}

type backlog[K comparable, V any] struct {
	order  []K
	latest map[K]V
	wake   chan struct{} // Publish sends; never closed
}

// Publish queues value for every current subscriber.
func (h *Hub[K, V]) Publish(key K, value V) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for b := range h.subscribers {
		if _, queued := b.latest[key]; !queued {
			b.order = append(b.order, key)
		}
		b.latest[key] = value
		select {
		case b.wake <- struct{}{}:
		default:
		}
	}
}

// Subscribe returns the values published from now on. The hub closes the
// channel when ctx ends.
func (h *Hub[K, V]) Subscribe(ctx context.Context) <-chan V {
	b := &backlog[K, V]{latest: map[K]V{}, wake: make(chan struct{}, 1)}
	h.mu.Lock()
	if h.subscribers == nil {
		h.subscribers = map[*backlog[K, V]]struct{}{}
	}
	h.subscribers[b] = struct{}{}
	h.mu.Unlock()

	out := make(chan V)
	go func() {
		defer close(out)
		defer h.unsubscribe(b)
		for ctx.Err() == nil {
			value, ok := h.next(b)
			send, wake := out, b.wake
			if ok {
				wake = nil
			} else {
				send = nil
			}
			select {
			case send <- value:
			case <-wake:
			case <-ctx.Done():
			}
		}
	}()
	return out
}

func (h *Hub[K, V]) next(b *backlog[K, V]) (value V, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(b.order) == 0 {
		return value, false
	}
	key := b.order[0]
	b.order = b.order[1:]
	value = b.latest[key]
	delete(b.latest, key)
	return value, true
}

func (h *Hub[K, V]) unsubscribe(b *backlog[K, V]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.subscribers, b)
}
