package rotator

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
)

// operators holds the operator credentials that are in use, so that all the
// Results for one Secret share one.
type operators struct {
	mu    sync.RWMutex
	inUse map[key]*inMemory
}

func (o *operators) get(k key) *inMemory {
	o.mu.RLock()
	m := o.inUse[k]
	o.mu.RUnlock()
	if m != nil {
		return m
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.inUse == nil {
		o.inUse = map[key]*inMemory{}
	}
	if o.inUse[k] == nil {
		o.inUse[k] = &inMemory{}
	}
	return o.inUse[k]
}

// dropIdle drops the credentials that have not been used since its last call.
func (o *operators) dropIdle() {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.inUse, func(_ key, m *inMemory) bool { return !m.used.Swap(false) })
}

// An operatorSource is a Result's Operator, and a holder.
type operatorSource struct {
	r *Rotator
	key
}

func (s operatorSource) Credential(ctx context.Context) (*mtls.Credential, error) {
	return s.r.operators.get(s.key).credential(ctx, s.r, s)
}

func (s operatorSource) leaf(v *view) (ca.Leaf, error) {
	p, err := v.state.Profile(s.profile)
	return ca.Leaf{
		Identity: mtls.Identity{TrustDomain: v.state.TrustDomain, Namespace: s.namespace, Role: mtls.RoleOperator, Profile: s.profile},
		Lifetime: p.Lifetime,
	}, err
}

func (s operatorSource) allowed(v *view) bool {
	p, err := v.state.Profile(s.profile)
	return err == nil && s.r.namespaces.allows(p, s.namespace)
}

func (s operatorSource) check(ctx context.Context) error {
	_, err := s.r.Resolve(ctx, api.Request{Namespace: s.namespace, Profile: s.profile})
	return err
}

// SignOperator certifies the public key in a DER-encoded certificate request as
// the operator of a namespace and profile, for a caller that keeps its own key.
// The chain starts with the new leaf. Whether the caller is entitled to it is not
// checked here.
func (r *Rotator) SignOperator(ctx context.Context, req api.Request, csr []byte) (chain, roots []*x509.Certificate, err error) {
	_, p, err := r.resolve(ctx, req)
	if err != nil {
		return nil, nil, r.refuse(ctx, err)
	}
	v, now, err := r.signingView(ctx)
	if err != nil {
		return nil, nil, r.refuse(ctx, err)
	}
	leaf, err := operatorSource{r, key{req.Namespace, p.Name}}.leaf(v)
	if err != nil {
		return nil, nil, r.refuse(ctx, err)
	}
	authority := v.state.Authority
	cert, err := authority.SignCSR(csr, leaf, now)
	if errors.Is(err, ca.ErrBadCSR) {
		return nil, nil, r.refuse(ctx, fmt.Errorf("%w: %w", api.ErrInvalidRequest, err))
	} else if err != nil {
		return nil, nil, r.refuse(ctx, fmt.Errorf("%w: %w", api.ErrCAUnusable, err))
	}
	return append([]*x509.Certificate{cert}, authority.Bridges()...), authority.Roots(), nil
}
