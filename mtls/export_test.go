package mtls

import (
	"context"
	"net"
)

// WithDialer lets a test keep a Transport in memory, where the clock is its own.
func WithDialer(dial func(context.Context) (net.Conn, error)) Option {
	return func(o *options) {
		o.dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	}
}
