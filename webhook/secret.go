package webhook

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/secrets"
)

// readSecret returns one of the installation's Secrets with its leaf, or nil if
// it is absent, somebody else's, or has none.
func (in *Injector) readSecret(ctx context.Context, ref secrets.Ref) (*secrets.Object, *x509.Certificate, error) {
	secret, err := in.rotator.Store().Get(ctx, ref)
	if errors.Is(err, secrets.ErrNotFound) || err == nil && !in.installation.Owns(secret) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	if chain, _ := pemfile.Certificates(secret.Data[corev1.TLSCertKey]); len(chain) > 0 {
		return secret, chain[0], nil
	}
	return nil, nil, nil // the rotator will repair it, and say so
}

// heldSince returns a time from which every new pod has got the Secret's present
// leaf, and not an earlier one.
func heldSince(secret *secrets.Object, leaf *x509.Certificate) time.Time {
	issued := ca.IssuedAt(leaf)
	if !issued.After(secret.CreationTimestamp.Time) {
		return secret.CreationTimestamp.Time // it has had no other
	}
	// For the write to land and reach the kubelet, and for two clocks to differ.
	return issued.Add(min(30*time.Second, leaf.NotAfter.Sub(issued)/10))
}
