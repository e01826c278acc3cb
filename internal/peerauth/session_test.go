package peerauth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/rotorca/rotorca/internal/testpki"
)

// trusting returns the policy of a client that admits whatever ca signs.
func trusting(ca *testpki.CA) Policy {
	current := &Material{Roots: x509.NewCertPool()}
	current.Roots.AddCert(ca.Roots[0])
	return Policy{
		Current:   func(context.Context) (*Material, error) { return current, nil },
		Authorize: func(*Material, *x509.Certificate) error { return nil },
	}
}

// dialWithoutName makes a handshake in which crypto/tls verifies nothing.
func dialWithoutName(t *testing.T, p Policy, ca *testpki.CA, leaf testpki.Leaf) (*Session, error) {
	t.Helper()
	session, config, err := p.Client(t.Context(), "")
	if err != nil {
		return nil, err
	}
	chain, key := ca.Issue(leaf)
	cert := tls.Certificate{PrivateKey: key}
	for _, c := range chain {
		cert.Certificate = append(cert.Certificate, c.Raw)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{cert}}).HandshakeContext(t.Context())
		}
	}()
	conn, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", listener.Addr().String())
	if err == nil {
		_ = conn.Close()
	}
	return session, err
}

func TestChainAndUsageAreVerifiedWithoutAName(t *testing.T) {
	ca := testpki.NewCA()
	policy := trusting(ca)
	for name, test := range map[string]struct {
		signer *testpki.CA
		usage  x509.ExtKeyUsage
		want   string
	}{
		"a bridged server": {ca.Rotate(), x509.ExtKeyUsageServerAuth, ""},
		"a stranger":       {testpki.NewCA(), x509.ExtKeyUsageServerAuth, "unknown authority"},
		"a client":         {ca, x509.ExtKeyUsageClientAuth, "incompatible key usage"},
	} {
		_, err := dialWithoutName(t, policy, test.signer, testpki.Leaf{Usages: []x509.ExtKeyUsage{test.usage}})
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestConnectionIsRenewedBeforeARootThatExpiresFirst(t *testing.T) {
	ca := testpki.NewCA()
	policy := trusting(ca)
	expiry := ca.Roots[0].NotAfter
	session, err := dialWithoutName(t, policy, ca, testpki.Leaf{Lifetime: 2 * time.Until(expiry)})
	if err != nil {
		t.Fatal(err)
	}
	if at := session.RenewAt(); at.IsZero() || !at.Before(expiry) {
		t.Errorf("it is renewed at %s, and the root expires at %s", at, expiry)
	}
}

func TestNoRootsNeverMeansTheSystemsRoots(t *testing.T) {
	ca := testpki.NewCA()
	policy := trusting(ca)
	session, err := dialWithoutName(t, policy, ca, testpki.Leaf{})
	if err != nil {
		t.Fatal(err)
	}
	policy.Current = func(context.Context) (*Material, error) { return new(Material), nil }
	session.policy = policy
	if _, err := session.Check(t.Context()); !errors.Is(err, errNoRoots) {
		t.Errorf("on an open connection: %v", err)
	}
	if _, err := dialWithoutName(t, policy, ca, testpki.Leaf{}); !errors.Is(err, errNoRoots) {
		t.Errorf("on a new connection: %v", err)
	}
}
