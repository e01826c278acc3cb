package rotator_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// verifyAt verifies presented's chain as a peer that holds verifier would at that time.
func verifyAt(presented, verifier *mtls.Credential, at time.Time) error {
	options := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(),
		CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for _, root := range verifier.Roots() {
		options.Roots.AddCert(root)
	}
	for _, bridge := range presented.Chain()[1:] {
		options.Intermediates.AddCert(bridge)
	}
	_, err := presented.Leaf().Verify(options)
	return err
}

func TestTriggerAfterAClockJumpGivesFreshMaterial(t *testing.T) {
	for name, jump := range map[string]time.Duration{
		"past renewal":           5 * day,
		"past the leaf's expiry": 8 * day,
		"past the root's expiry": 100 * day,
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			r, ns := in.follower(), in.tenant() // with no leader, no sweep can get there first
			_, err := in.ensure(r, ns).Operator.Credential(t.Context())
			cluster.Must(t, err)

			in.jump(jump)
			o := cluster.Receive(t, trigger(t, r, ns))
			cluster.Must(t, o.Err)
			cluster.Must(t, in.current(ns))
			runner := cluster.Credential(t, in.secret(ns))
			operator, err := o.Value.Operator.Credential(t.Context())
			cluster.Must(t, err)

			now := in.clock.Now()
			for what, notAfter := range map[string]time.Time{"result": o.Value.NotAfter, "Secret": runner.Leaf().NotAfter, "operator": operator.Leaf().NotAfter} {
				if left := notAfter.Sub(now); left.Round(time.Hour) != 7*day {
					t.Errorf("the %s has %s left, want a week", what, left)
				}
			}
			cluster.Must(t, verifyAt(operator, runner, now))
			cluster.Must(t, verifyAt(runner, operator, now))
		})
	}
}

func TestVerifierTwoMinutesBehindAcceptsFreshCertificates(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	in.ensure(r, ns)
	old := cluster.Credential(t, in.secret(ns))
	in.rotate()
	in.awaitCurrent(ns)
	fresh := cluster.Credential(t, in.secret(ns))
	operator, err := in.ensure(r, ns).Operator.Credential(t.Context())
	cluster.Must(t, err)

	for _, presented := range []*mtls.Credential{old, fresh, operator} {
		for _, verifier := range []*mtls.Credential{old, fresh} {
			cluster.Must(t, verifyAt(presented, verifier, time.Now().Add(-2*time.Minute)))
		}
	}
}

func TestNewLeaderTwoMinutesBehindKeepsTheCA(t *testing.T) {
	in := install(t)
	first, ns := in.start(), in.tenant()
	in.ensure(first, ns)
	untouched := in.untouched(in.secret(ns), in.Cluster.Secret(t, in.home(), in.CASecret().Name))
	first.Stop()

	in.config.Now = func() time.Time { return time.Now().Add(-2 * time.Minute) }
	r, other := in.start(), in.tenant()
	in.ensure(r, ns)
	result := in.ensure(r, other)
	cluster.Must(t, cluster.StartRunner(t, cluster.Credential(t, in.secret(other))).Call(t.Context(), result))
	cluster.Consistently(t, quiet, untouched)

	in.rotate()
	in.awaitCurrent(ns, other)
}

func TestLeaderWhoseClockAloneJumpsChangesNothing(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	in.ensure(r, ns)
	untouched := in.untouched(in.secret(ns), in.Cluster.Secret(t, in.home(), in.CASecret().Name))

	in.clock.Jump(100 * day)
	_, err := r.Ensure(t.Context(), api.Request{Namespace: ns})
	wantReason(t, err, api.ErrClockSkew, "ahead")
	cluster.Consistently(t, quiet, untouched)

	in.clock.Jump(time.Hour - 100*day) // by which the Secret is in order, but that cannot be relied on
	_, err = r.Ensure(t.Context(), api.Request{Namespace: ns})
	wantReason(t, err, api.ErrClockSkew, "ahead")

	in.clock.Jump(-time.Hour)
	in.ensure(r, ns)
	cluster.Must(t, untouched())
}
