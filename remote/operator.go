package remote

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rotorca/rotorca/api"
	rotorcav1 "github.com/rotorca/rotorca/api/v1"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/mtls"
)

// An operator is the [mtls.Source] in a Result. It holds nothing itself, so a
// Result that is never dialled costs nothing.
type operator struct {
	all    *operators
	secret secret
}

// Credential returns the credential at hand, and calls the service only if there
// is none that is unexpired and trusted.
func (o operator) Credential(ctx context.Context) (*mtls.Credential, error) {
	h := o.all.holder(o.secret)
	if !h.used.Load() {
		h.used.Store(true)
	}
	if credential, err := h.usable(o.all.trust.view.Load()); err == nil {
		return credential, nil
	}
	r := o.all.renew(h)
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-r.done:
	}
	if r.err != nil {
		return nil, r.err
	}
	return h.usable(o.all.trust.view.Load())
}

// A holder keeps the operator certificate of one namespace and profile.
type holder struct {
	secret secret
	held   atomic.Pointer[certificate]
	used   atomic.Bool // since the last sweep

	mu      sync.Mutex
	renewal *renewal // in flight, or nil

	// These belong to the sweep.
	lastUsed, lastTried time.Time
	lastDue             *certificate
	refused             bool // at the last try
}

// A certificate is an issued chain with its key. It is immutable.
type certificate struct {
	chain      []*x509.Certificate
	key        crypto.Signer
	generation uint64 // that signed it
	lifetime   time.Duration
	renewAt    time.Time

	// credential pairs it with the roots of under, which verify it.
	credential *mtls.Credential
	under      *view
}

// newCertificate picks a renewal time between one half and two thirds of the
// certificate's life, so that those issued together drift apart.
func newCertificate(chain []*x509.Certificate, key crypto.Signer, generation uint64) *certificate {
	notAfter := chain[0].NotAfter
	lifetime := max(time.Until(notAfter), time.Second)
	renewAt := notAfter.Add(-lifetime/2 + mathrand.N(lifetime/6)) //nolint:gosec // jitter
	return &certificate{chain: chain, key: key, generation: generation, lifetime: lifetime, renewAt: renewAt}
}

var errNoCertificate = fmt.Errorf("%w: the operator certificate is missing or has expired: check this machine's clock", api.ErrUnavailable)

func (h *holder) usable(now *view) (*mtls.Credential, error) {
	for {
		held := h.held.Load()
		switch {
		case held == nil || time.Now().After(held.chain[0].NotAfter):
			return nil, errNoCertificate
		case held.under == now:
			return held.credential, nil
		}
		paired, err := held.pair(now)
		if err != nil {
			return nil, err
		}
		if h.held.CompareAndSwap(held, paired) {
			return paired.credential, nil
		}
	}
}

// pair returns a copy for use with the view's roots, if they verify it.
func (c certificate) pair(v *view) (*certificate, error) {
	_, err := c.chain[0].Verify(x509.VerifyOptions{
		Roots: v.material.Roots, Intermediates: poolOf(c.chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, fmt.Errorf("%w: the operator certificate does not verify: %w", api.ErrUnavailable, err)
	}
	if c.credential, err = mtls.NewCredential(c.chain, c.key, v.roots); err != nil {
		return nil, malformed(err)
	}
	c.under = v
	return &c, nil
}

// signOperator makes a key and has it certified. It leaves aside the roots in the
// answer: see the package comment.
func (c *Client) signOperator(ctx context.Context, s secret) (*certificate, error) {
	if len(c.trust.view.Load().roots) == 0 && !c.trust.socket {
		return nil, errNoRoots // at once, since calls to runners wait for this
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("%w: make an operator key: %w", api.ErrUnavailable, err)
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, fmt.Errorf("%w: make a certificate request: %w", api.ErrUnavailable, err)
	}
	var out *rotorcav1.SignOperatorResponse
	err = c.call(ctx, func(ctx context.Context, service rotorcav1.IssuerServiceClient) (err error) {
		out, err = service.SignOperator(ctx, &rotorcav1.SignOperatorRequest{Namespace: s.namespace, Profile: s.profile, Csr: csr})
		return err
	})
	if err != nil {
		return nil, err
	}
	chain, err := pemfile.Certificates([]byte(out.GetChain()))
	if err != nil {
		return nil, malformed(err)
	}
	issued := newCertificate(chain, key, out.GetGeneration())

	ctx, cancel := context.WithTimeout(ctx, c.retryTimeout())
	defer cancel()
	for {
		v, err := c.trust.await(ctx)
		if err != nil {
			return nil, err
		}
		paired, err := issued.pair(v)
		if err == nil || !c.trust.socket {
			return paired, err
		}
		select { // the roots of a new CA may be just behind its first certificate
		case <-v.current.Done():
		case <-ctx.Done():
			return nil, err
		}
	}
}
