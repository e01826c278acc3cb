package mtls

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rotorca/rotorca/internal/peerauth"
)

const (
	connectTimeout = 30 * time.Second // for TCP and TLS together
	idleTimeout    = 90 * time.Second
	hangUpTimeout  = 250 * time.Millisecond
)

// Transport returns an HTTP transport that presents the source's credential and
// verifies servers as [ClientCredentials] does. It speaks HTTP/2 and HTTP/1.1,
// takes only https URLs, and uses no proxy. It has a CloseIdleConnections method,
// which the method of that name on [http.Client] calls.
func Transport(source Source, opts ...Option) http.RoundTripper {
	o := clientOptions(opts)
	return &transport{options: o, policy: o.policy(source)}
}

// A transport sends each request through a pool whose connections were all
// verified under the current credential. When that changes, or a leaf gets old,
// it starts a new pool, and leaves the old one to finish its requests.
type transport struct {
	options options
	policy  peerauth.Policy

	mu   sync.Mutex
	pool *pool
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	p, err := t.poolFor(req)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	var dialled atomic.Pointer[dialledConn]
	resp, err := p.RoundTrip(req.WithContext(context.WithValue(req.Context(), dialledKey{}, &dialled)))
	if err != nil {
		p.tidy()
		if conn := dialled.Load(); conn != nil {
			err = conn.explain(req.Context(), err)
		}
		return nil, err
	}
	resp.Request = req
	if resp.StatusCode != http.StatusSwitchingProtocols { // whose body is the connection itself
		resp.Body = &pooledBody{resp.Body, p}
	}
	return resp, nil
}

func (t *transport) poolFor(req *http.Request) (*pool, error) {
	if req.URL == nil || req.URL.Scheme != "https" {
		return nil, fmt.Errorf("TLS failed: %q is not an https URL", req.URL.Redacted())
	}
	material, err := t.policy.Load(req.Context())
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.pool; old == nil || old.material != material || old.due() {
		t.pool = newPool(t.options, t.policy, material)
		if old != nil {
			old.retired.Store(true)
			go old.tidy() // closing a TLS connection can block
		}
	}
	return t.pool, nil
}

// CloseIdleConnections closes the connections that carry no request.
func (t *transport) CloseIdleConnections() {
	t.mu.Lock()
	p := t.pool
	t.mu.Unlock()
	if p != nil {
		p.CloseIdleConnections()
	}
}

// A pool is the connections made with one credential.
type pool struct {
	http.Transport
	options  options
	policy   peerauth.Policy
	material *peerauth.Material
	retired  atomic.Bool

	mu      sync.Mutex
	renewAt time.Time // the earliest of any connection
}

func newPool(o options, policy peerauth.Policy, material *peerauth.Material) *pool {
	policy.Current = func(context.Context) (*peerauth.Material, error) { return material, nil }
	p := &pool{options: o, policy: policy, material: material}
	p.DialTLSContext = p.dial
	p.ForceAttemptHTTP2 = true
	p.IdleConnTimeout = idleTimeout
	p.ExpectContinueTimeout = time.Second
	return p
}

func (p *pool) due() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.renewAt.IsZero() && !time.Now().Before(p.renewAt)
}

// tidy closes what a retired pool no longer needs.
func (p *pool) tidy() {
	if p.retired.Load() {
		p.CloseIdleConnections()
	}
}

func (p *pool) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	name, err := p.options.serverName(address)
	if err != nil {
		return nil, err
	}
	session, config, err := p.policy.Client(ctx, name)
	if err != nil {
		return nil, err
	}
	config.NextProtos = []string{protoHTTP2, protoHTTP1}
	raw, err := p.options.dial(ctx, network, address)
	if err != nil {
		return nil, peerauth.TCPFailure(err)
	}
	conn := &dialledConn{ClientConn: peerauth.ClientConn{Conn: raw}, session: session, closed: make(chan struct{})}
	conn.secure = tls.Client(conn, config)
	if err := conn.secure.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, session.HandshakeFailure(err)
	}
	conn.HandshakeDone()
	if dialled, ok := ctx.Value(dialledKey{}).(*atomic.Pointer[dialledConn]); ok {
		dialled.Store(conn)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := session.RenewAt(); p.renewAt.IsZero() || at.Before(p.renewAt) {
		p.renewAt = at
	}
	return conn.secure, nil
}

type pooledBody struct {
	io.ReadCloser
	pool *pool
}

func (b *pooledBody) Close() error {
	defer b.pool.tidy()
	return b.ReadCloser.Close()
}

type dialledKey struct{}

// A dialledConn is the TCP connection made for a request.
type dialledConn struct {
	peerauth.ClientConn
	session *peerauth.Session
	secure  *tls.Conn
	once    sync.Once
	closed  chan struct{} // closed by Close
}

func (c *dialledConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.ClientConn.Close()
}

// explain returns the server's refusal, if that is why the request failed with
// err. net/http sometimes drops the alert, but crypto/tls remembers it, and can
// be asked once the connection is closed.
func (c *dialledConn) explain(ctx context.Context, err error) error {
	if refusal := c.session.Refusal(err); refusal != nil {
		return refusal
	}
	select {
	case <-c.closed:
		_, readErr := c.secure.Read(make([]byte, 1))
		if refusal := c.session.Refusal(readErr); refusal != nil {
			return refusal
		}
	case <-ctx.Done():
	case <-time.After(hangUpTimeout):
	}
	return err
}
