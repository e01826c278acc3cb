package webhook

import (
	"context"
	"crypto/x509"
	"errors"
	"hash/fnv"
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

// loaded is the least that every pod of a workload has read from one Secret.
type loaded struct {
	NotAfter time.Time `json:"notAfter"`
	Epoch    uint64    `json:"epoch"`
}

// atLeast combines two lower bounds.
func (l loaded) atLeast(other loaded) loaded {
	if other.NotAfter.After(l.NotAfter) {
		l.NotAfter = other.NotAfter
	}
	l.Epoch = max(l.Epoch, other.Epoch)
	return l
}

// An offer is what a pod would read from a Secret if it started now.
type offer struct {
	loaded
	lifetime time.Duration
	// A pod created from since on has this leaf, and from epochSince on this epoch.
	since, epochSince time.Time
}

// newOffer describes a Secret that is in order under state.
func newOffer(state *secrets.State, profile secrets.Profile, secret *secrets.Object, leaf *x509.Certificate) offer {
	// A distrust drops the generations before the oldest that is left, no later
	// than the grace after that one was made. Secrets then take time to follow.
	epochSince := ca.IssuedAt(state.Authority.Generations[0].Root).Add(ca.DistrustGrace + kubeletPeriod)
	return offer{
		loaded:   loaded{NotAfter: leaf.NotAfter.UTC(), Epoch: state.Authority.Epoch},
		lifetime: profile.Lifetime, since: heldSince(secret, leaf), epochSince: epochSince,
	}
}

// readBy returns the least that a pod created at the given time has read.
func (o offer) readBy(created time.Time) loaded {
	if !created.Before(o.since) {
		return o.loaded
	}
	// It has an earlier leaf, which would have been renewed with a third of its life left.
	least := loaded{NotAfter: created.Add(o.lifetime / 3).UTC().Truncate(time.Second), Epoch: o.Epoch}
	if least.NotAfter.After(o.NotAfter) {
		least.NotAfter = o.NotAfter
	}
	if o.Epoch > 0 && created.Before(o.epochSince) {
		least.Epoch--
	}
	return least
}

// restartAt returns when pods that hold held are due for a restart: between three
// quarters and seven eighths of the leaf's life, by when it has been renewed. The
// workload's name picks the point, so that every leader agrees on it.
func (o offer) restartAt(held loaded, workload string) time.Time {
	const points = 1 << 16
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(workload)) // never fails
	return held.NotAfter.Add(-o.lifetime/4 + o.lifetime/8/points*time.Duration(hash.Sum32()%points))
}

// restartReason says why pods that hold held must be restarted now, or is "".
// They never are unless they would gain by it.
func (o offer) restartReason(held loaded, workload string, now time.Time) string {
	switch {
	case now.After(o.NotAfter):
		return ""
	case held.Epoch < o.Epoch:
		return "the CA that its pods trust has been distrusted"
	case o.NotAfter.After(held.NotAfter) && !now.Before(o.restartAt(held, workload)):
		return "its pods' certificate may expire at " + held.NotAfter.UTC().Format(time.RFC3339)
	}
	return ""
}
