package remote

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rotorca/rotorca/api"
	rotorcav1 "github.com/rotorca/rotorca/api/v1"
	"github.com/rotorca/rotorca/internal/peerauth"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/mtls"
)

var errNoRoots = fmt.Errorf("%w: the service has retired or distrusted every root in the CA file; waiting for the file to change", api.ErrUnavailable)

// trust holds the roots that verify the service and the runners. Over TCP they
// are the mounted ones, less any that the service has dropped.
type trust struct {
	socket bool
	view   atomic.Pointer[view]
	// generation is the signing generation that the service last announced.
	generation atomic.Uint64

	mu      sync.Mutex
	mounted []*x509.Certificate
	epoch   uint64 // the highest announced since the mounted roots changed
}

// A view is the trusted roots at one moment. What the service said under one view
// counts for nothing under the next, which may no longer trust who said it.
type view struct {
	roots    []*x509.Certificate
	material *peerauth.Material
	current  context.Context // ends when the view is replaced
	end      context.CancelFunc
}

func newTrust(socket bool) *trust {
	t := &trust{socket: socket}
	t.show(nil)
	return t
}

func (t *trust) show(roots []*x509.Certificate) {
	v := &view{roots: roots, material: &peerauth.Material{Roots: poolOf(roots)}}
	v.current, v.end = context.WithCancel(context.Background())
	if old := t.view.Swap(v); old != nil {
		old.end()
	}
}

// mount starts afresh from a bundle, so that nothing which an impostor announced
// outlasts the distrust of its key.
func (t *trust) mount(bundle []byte) error {
	roots, err := pemfile.Certificates(bundle)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.EqualFunc(roots, t.mounted, (*x509.Certificate).Equal) {
		t.mounted, t.epoch = roots, 0
		t.generation.Store(0)
		t.show(roots)
	}
	return nil
}

// hear takes in a status from a stream that was opened under the given view.
func (t *trust) hear(under *view, ca *rotorcav1.CAStatus) error {
	announced, err := pemfile.Certificates([]byte(ca.GetBundle()))
	if err != nil {
		return malformed(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if under != t.view.Load() {
		return nil
	}
	roots := announced
	if !t.socket {
		if ca.GetEpoch() < t.epoch {
			return nil // from a replica that lags
		}
		t.epoch, roots = ca.GetEpoch(), among(t.mounted, announced)
	}
	t.generation.Store(ca.GetGeneration())
	if !slices.EqualFunc(roots, under.roots, (*x509.Certificate).Equal) {
		t.show(roots)
	}
	return nil
}

// among returns the roots whose keys are among the others'. It goes by key, since
// adoption signs a root again.
func among(roots, others []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(roots), func(root *x509.Certificate) bool {
		return !slices.ContainsFunc(others, func(other *x509.Certificate) bool {
			return bytes.Equal(root.RawSubjectPublicKeyInfo, other.RawSubjectPublicKeyInfo)
		})
	})
}

// await returns a view that has roots. A socket's first comes from the service.
func (t *trust) await(ctx context.Context) (*view, error) {
	for {
		switch v := t.view.Load(); {
		case len(v.roots) > 0:
			return v, nil
		case !t.socket:
			return nil, errNoRoots
		default:
			select {
			case <-v.current.Done():
			case <-ctx.Done():
				return nil, fmt.Errorf("%w: the service has not sent its roots", api.ErrUnavailable)
			}
		}
	}
}

// policy admits the service alone. A CA has one trust domain, so the roots say which.
func (t *trust) policy() peerauth.Policy {
	return peerauth.Policy{
		Current: func(context.Context) (*peerauth.Material, error) { return t.view.Load().material, nil },
		Authorize: func(_ *peerauth.Material, leaf *x509.Certificate) error {
			if id, err := mtls.IdentityOf(leaf); err != nil || id.Role != mtls.RoleService {
				return errors.New("want spiffe://<trust domain>/service")
			}
			return nil
		},
	}
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// followTrust listens to the service until the client stops.
func (c *Client) followTrust(ready func()) {
	c.follow("trust", func(ctx context.Context, service rotorcav1.IssuerServiceClient, under *view, working func()) error {
		stream, err := service.WatchTrust(ctx, &rotorcav1.WatchTrustRequest{})
		if err != nil {
			return err
		}
		for {
			message, err := stream.Recv()
			if err != nil {
				return err
			}
			if err := c.trust.hear(under, message.GetCa()); err != nil {
				return err
			}
			working()
			ready()
		}
	}, func() {})
}
