package server

import (
	"errors"
	"net"
	"sync"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
	"k8s.io/utils/lru"
)

const (
	// Handshakes a second, and at once, from one host. The burst is for a proxy
	// whose clients all come back together after a restart.
	handshakeRate, handshakeBurst = 100, 1000

	maxHosts = 4096
)

var errTooManyHandshakes = errors.New("the host is over its limit of new connections")

// rationedHandshakes turns a host's surplus connections away before they cost a
// key exchange and a signature. There is no ration for all hosts together, since
// whoever used it up would keep every operator out.
type rationedHandshakes struct {
	credentials.TransportCredentials
	refused func(address string)

	mu     sync.Mutex
	byHost *lru.Cache
}

func rationHandshakes(creds credentials.TransportCredentials, refused func(address string)) *rationedHandshakes {
	return &rationedHandshakes{TransportCredentials: creds, refused: refused, byHost: lru.New(maxHosts)}
}

func (r *rationedHandshakes) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if !r.allow(hostOf(raw)) {
		r.refused(raw.RemoteAddr().String())
		return nil, nil, errTooManyHandshakes // and gRPC closes raw
	}
	return r.TransportCredentials.ServerHandshake(raw)
}

func (r *rationedHandshakes) allow(host string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	found, _ := r.byHost.Get(host)
	limiter, ok := found.(*rate.Limiter)
	if !ok {
		limiter = rate.NewLimiter(handshakeRate, handshakeBurst)
		r.byHost.Add(host, limiter)
	}
	return limiter.Allow()
}

// hostOf returns "" for an address that has no port, so all those count as one host.
func hostOf(conn net.Conn) string {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	return host
}
