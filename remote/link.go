package remote

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/rotorca/rotorca/api"
	rotorcav1 "github.com/rotorca/rotorca/api/v1"
	"github.com/rotorca/rotorca/internal/grpctls"
	"github.com/rotorca/rotorca/internal/socket"
)

const (
	connectTimeout = 5 * time.Second
	// Pings find a replica that vanished without closing its connections.
	pingAfter, pingTimeout = 10 * time.Second, 5 * time.Second
)

// links hands out one channel to the service, until a call discards it.
//
// gRPC's balancers leave a replica only when its connection breaks, and behind a
// Service they see just one address. A new channel is what gives a call another
// replica, also when the present one is up but cannot work.
type links struct {
	endpoints []endpoint
	trust     *trust
	options   []grpc.DialOption

	mu      sync.Mutex
	current *link
	next    int // index of the endpoint to try
	closed  bool
}

type link struct {
	conn    *grpc.ClientConn
	service rotorcav1.IssuerServiceClient
	users   int // calls, and one more while it is current; guarded by links.mu
}

// acquire returns the current link, which stays open until it is released.
func (ls *links) acquire() (*link, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.closed {
		return nil, errStopped
	}
	if ls.current == nil {
		conn, err := ls.dial(ls.endpoints[ls.next])
		if err != nil {
			return nil, fmt.Errorf("%w: prepare the connection: %w", api.ErrInvalidRequest, err)
		}
		ls.current = &link{conn: conn, service: rotorcav1.NewIssuerServiceClient(conn), users: 1}
		ls.next = (ls.next + 1) % len(ls.endpoints)
	}
	ls.current.users++
	return ls.current, nil
}

// release ends one use of l. With discard, later calls get a new link.
func (ls *links) release(l *link, discard bool) {
	ls.mu.Lock()
	if discard && ls.current == l {
		ls.current = nil
		l.users--
	}
	l.users--
	unused := l.users == 0
	ls.mu.Unlock()
	if unused {
		_ = l.conn.Close() // fails only if it is closed already
	}
}

// close lets calls in flight finish, and starts no more.
func (ls *links) close() {
	ls.mu.Lock()
	l := ls.current
	ls.current, ls.closed = nil, true
	ls.mu.Unlock()
	if l != nil {
		ls.release(l, false)
	}
}

func (ls *links) dial(e endpoint) (*grpc.ClientConn, error) {
	options := slices.Concat([]grpc.DialOption{
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
	}, ls.options)
	if e.socket {
		return grpc.NewClient("passthrough:///localhost", append(options,
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return socket.Dial(ctx, e.address) }),
		)...)
	}
	target := url.URL{Scheme: "passthrough", Path: "/" + e.address}
	return grpc.NewClient(target.String(), append(options, grpc.WithTransportCredentials(grpctls.Client(ls.trust.policy(), nil)))...)
}
