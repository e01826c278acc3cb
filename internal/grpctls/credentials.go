// Package grpctls provides gRPC transport credentials that follow a
// [peerauth.Policy] for the whole life of a connection.
//
// grpc-go verifies a peer once, and has no way to retire a single connection.
// So these credentials watch the HTTP/2 frames that pass through them. Each
// HEADERS frame from the client is a new call, and is checked. To retire a
// connection they show the client a GOAWAY frame (RFC 9113, section 6.8), after
// which it finishes its calls in flight and makes new ones on a new connection.
package grpctls

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/rotorca/rotorca/internal/peerauth"
)

// loadTimeout bounds Policy.Current where gRPC offers no context.
const loadTimeout = 10 * time.Second

// Server returns credentials for grpc.Creds.
func Server(policy peerauth.Policy) credentials.TransportCredentials {
	return &transportCredentials{policy: policy}
}

// Client returns credentials for grpc.WithTransportCredentials. serverName maps
// the authority dialled to the name to verify. If it is nil no name is verified,
// and the policy's Authorize alone decides which server is the right one.
func Client(policy peerauth.Policy, serverName func(authority string) (string, error)) credentials.TransportCredentials {
	if serverName == nil {
		serverName = func(string) (string, error) { return "", nil }
	}
	return &transportCredentials{policy: policy, serverName: serverName}
}

type transportCredentials struct {
	policy     peerauth.Policy
	serverName func(authority string) (string, error) // nil for a server
}

func (c *transportCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if c.serverName == nil {
		return nil, nil, errors.New("server credentials cannot be used to dial")
	}
	name, err := c.serverName(authority)
	if err != nil {
		return nil, nil, err
	}
	session, config, err := c.policy.Client(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	reader := &interruptible{Conn: raw}
	under := &peerauth.ClientConn{Conn: reader}
	secure, info, err := credentials.NewTLS(config).ClientHandshake(ctx, name, under)
	if err != nil {
		return nil, nil, session.HandshakeFailure(err)
	}
	under.HandshakeDone()
	return newClientConn(secure, session, reader.interrupt), info, nil
}

func (c *transportCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if c.serverName != nil {
		return nil, nil, errors.New("client credentials cannot be used to serve")
	}
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	session, config, err := c.policy.Server(ctx)
	if err != nil {
		return nil, nil, err
	}
	secure, info, err := credentials.NewTLS(config).ServerHandshake(raw)
	if errors.Is(err, io.EOF) {
		return nil, nil, io.EOF // a TCP probe, which gRPC does not log
	}
	if err != nil {
		return nil, nil, session.HandshakeFailure(err)
	}
	return newServerConn(secure, session), info, nil
}

func (c *transportCredentials) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

// Clone returns c, which is immutable.
func (c *transportCredentials) Clone() credentials.TransportCredentials { return c }

func (c *transportCredentials) OverrideServerName(string) error {
	return errors.New("the server name is fixed when the credentials are made")
}
