package rotator

import (
	"context"
	"slices"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
)

// Serving returns a credential for a server in this process. It has the given
// names and the identity spiffe://<trust domain>/service, lives as long as the
// shortest profile, stays in memory and follows rotation. Its first use waits
// until the Rotator is ready.
func (r *Rotator) Serving(dnsNames ...string) (mtls.Source, error) {
	for _, name := range dnsNames {
		if err := ca.ValidateDNSName(name); err != nil {
			return nil, err
		}
	}
	return &servingSource{r: r, dnsNames: slices.Clone(dnsNames)}, nil
}

// A servingSource is its own holder.
type servingSource struct {
	r        *Rotator
	dnsNames []string
	held     inMemory
}

func (s *servingSource) Credential(ctx context.Context) (*mtls.Credential, error) {
	return s.held.credential(ctx, s.r, s)
}

func (s *servingSource) leaf(v *view) (ca.Leaf, error) {
	return ca.Leaf{
		Identity: mtls.Identity{TrustDomain: v.state.TrustDomain, Role: mtls.RoleService},
		DNSNames: s.dnsNames,
		Lifetime: v.state.Policy().ShortestLeaf,
	}, nil
}

func (*servingSource) allowed(*view) bool { return true }

func (s *servingSource) check(ctx context.Context) error {
	_, err := s.r.readyView(ctx)
	return err
}
