package rotator

import (
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
)

// An inMemory is a credential that is never stored. It is issued on first use,
// and again on the first use after it is due or the CA has changed.
type inMemory struct {
	mu      sync.Mutex // for one issue at a time
	current atomic.Pointer[issued]
	used    atomic.Bool
}

// A holder is whom an inMemory credential is for.
type holder interface {
	// leaf describes its certificate.
	leaf(*view) (ca.Leaf, error)
	// allowed reports whether it may have one, as far as is known without waiting.
	allowed(*view) bool
	// check is the same, but may wait for the store.
	check(context.Context) error
}

type issued struct {
	credential *mtls.Credential
	key        crypto.Signer
	renewAt    time.Time
	// signedUnder gave the chain, and trusting the roots.
	signedUnder, trusting *terms
}

func (i *issued) inOrder(t *terms, now time.Time) bool {
	return i != nil && i.signedUnder == t && t.state.Authority.Aged(i.renewAt, i.credential.Leaf().NotAfter, now) == ""
}

// credential blocks only if it holds nothing that works, so an outage of the
// store never delays a handshake.
func (m *inMemory) credential(ctx context.Context, r *Rotator, h holder) (*mtls.Credential, error) {
	if !m.used.Load() {
		m.used.Store(true)
	}
	v, now := r.view.Load(), r.now()
	held := m.current.Load()
	if held.inOrder(v.terms, now) {
		return held.credential, nil
	}
	if held != nil && !now.After(held.credential.Leaf().NotAfter) && v.terms.trusts(held.signedUnder.signer()) {
		if v.fresh(now) && h.allowed(v) {
			if renewed, err := m.issue(v, h, now); err == nil {
				return renewed, nil
			}
		}
		return m.makeDo(v.terms)
	}

	if err := h.check(ctx); err != nil {
		return nil, err
	}
	v, now, err := r.signingView(ctx)
	if err != nil {
		return nil, err
	}
	return m.issue(v, h, now)
}

func (m *inMemory) issue(v *view, h holder, now time.Time) (*mtls.Credential, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if held := m.current.Load(); held.inOrder(v.terms, now) {
		return held.credential, nil
	}
	leaf, err := h.leaf(v)
	if err != nil {
		return nil, err
	}
	authority := v.state.Authority
	cert, key, err := authority.Issue(leaf, ca.P256, now)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	credential, err := mtls.NewCredential(append([]*x509.Certificate{cert}, authority.Bridges()...), key, authority.Roots())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	m.current.Store(&issued{credential: credential, key: key, renewAt: ca.RenewAt(cert), signedUnder: v.terms, trusting: v.terms})
	return credential, nil
}

// makeDo returns the leaf that could not be renewed, but with current roots.
func (m *inMemory) makeDo(t *terms) (*mtls.Credential, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := *m.current.Load()
	if held.trusting.since.Before(t.since) {
		var err error
		if held.credential, err = mtls.NewCredential(held.credential.Chain(), held.key, t.state.Authority.Roots()); err != nil {
			return nil, fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
		}
		held.trusting = t
		m.current.Store(&held)
	}
	return held.credential, nil
}
