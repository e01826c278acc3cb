package distrust_test

import (
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestOpenConnectionIsRefusedItsNextCall(t *testing.T) {
	t.Parallel()
	s := newSite(t, rotator.Profile{})
	n := s.newTenant(t, s.startLeader(t))
	leaked := s.state(t)

	// Neither of these ends will ever reload, or have a reason to hang up.
	toRunner := n.dialAs(t, n.forge(t, mtls.RoleOperator, leaked, leaked))
	impostor := cluster.StartRunner(t, n.forge(t, mtls.RoleServer, leaked, leaked))
	toImpostor, err := n.Dial(impostor.Host, impostor.Port)
	cluster.Must(t, err)
	defer toImpostor.Close()
	cluster.Must(t, errors.Join(cluster.Check(t.Context(), toRunner), cluster.Check(t.Context(), toImpostor)))

	s.distrust(t, 0, "--now", "--wait")
	done := s.await(t, 2, 1)
	awaitCurrent(t, n.files, done)
	if cluster.Check(t.Context(), toRunner) == nil {
		t.Error("a runner served a call on a connection that was opened under the old CA")
	}
	if cluster.Check(t.Context(), toImpostor) == nil {
		t.Error("an operator made a call on a connection that was opened under the old CA")
	}
	cluster.Must(t, n.runner.Call(t.Context(), n.Result))
}

func TestReachesEveryFormOfTrust(t *testing.T) {
	t.Parallel()
	s := newSite(t, rotator.Profile{PKCS12: true})
	leader := s.startLeader(t)
	follower := s.start(t)
	n := s.newTenant(t, follower)
	cluster.Must(t, n.runner.Call(t.Context(), n.Result))

	// Two generations are trusted, and both keys have leaked.
	oldest := s.state(t)
	_, err := s.RequestRotation(t.Context(), leader.Store(), ca.Rotate, s.clock.Now())
	cluster.Must(t, err)
	newer := s.await(t, 2, 0)
	awaitCurrent(t, n.files, newer)
	password := string(s.Cluster.Secret(t, n.Namespace, n.SecretName).Data["password"])

	s.distrust(t, 0, "--now", "--wait")
	done := s.await(t, 3, 1)

	data := s.Cluster.Secret(t, n.Namespace, n.SecretName).Data
	roots, err := pkcs12.DecodeTrustStore(data["truststore.p12"], password)
	cluster.Must(t, errors.Join(err, sameRoots(roots, done)))
	_, leaf, bridges, err := pkcs12.DecodeChain(data["keystore.p12"], password)
	cluster.Must(t, err)
	if err := leaf.CheckSignatureFrom(roots[0]); err != nil || len(roots) != 1 || len(bridges) != 0 {
		t.Errorf("the stores have %d roots and %d bridges, and the leaf's signature: %v", len(roots), len(bridges), err)
	}
	trust, err := s.Clientset.CoreV1().ConfigMaps(s.Installation.Namespace).Get(t.Context(), s.TrustConfigMap().Name, metav1.GetOptions{})
	cluster.Must(t, err)
	if trust.Data["ca.crt"] != string(done.Bundle()) {
		t.Error("the trust ConfigMap is behind")
	}

	awaitCurrent(t, n.files, done)
	awaitCurrent(t, n.Operator, done)
	n.checkForgeriesRefused(t, oldest, done)
	n.checkForgeriesRefused(t, newer, done)
	result, err := follower.Ensure(t.Context(), api.Request{Namespace: n.Namespace})
	if err != nil || result.Epoch != 1 || result.Revision == n.Revision {
		t.Errorf("a reconciler sees epoch %d and revision %s, after %s: %v", result.Epoch, result.Revision, n.Revision, err)
	}
	cluster.Must(t, n.runner.Call(t.Context(), n.Result))
}

func TestNoTenantDelaysIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, rotator.Profile{})
	first := s.startLeader(t)
	plain, immutable, pinned := s.newTenant(t, first), s.newTenant(t, first), s.newTenant(t, first)
	leaked := s.state(t)

	// A running leader would undo these before the distrust.
	first.Stop()
	for _, n := range []tenant{immutable, pinned} {
		secret := s.Cluster.Secret(t, n.Namespace, n.SecretName)
		if secret.Immutable = new(true); n.Namespace == pinned.Namespace {
			secret.Finalizers = []string{"example.com/keep"}
		}
		cluster.Must(t, s.Client.Update(t.Context(), secret))
	}
	s.distrust(t, 0, "--now")
	second := s.startLeader(t)

	done := s.await(t, 2, 1)
	for _, n := range []tenant{plain, immutable} {
		awaitCurrent(t, n.files, done)
		var err error
		n.Result, err = second.Ensure(t.Context(), api.Request{Namespace: n.Namespace})
		cluster.Must(t, err)
		n.checkForgeriesRefused(t, leaked, done)
		cluster.Must(t, n.runner.Call(t.Context(), n.Result))
	}
	stale := cluster.Credential(t, s.Cluster.Secret(t, pinned.Namespace, pinned.SecretName))
	if !slices.EqualFunc(stale.Roots(), leaked.Authority.Roots(), (*x509.Certificate).Equal) {
		t.Fatal("the pinned Secret was rewritten, so it tested nothing")
	}

	output := s.distrust(t, 1, "--now", "--wait", "--timeout", "3s")
	if _, left, _ := strings.Cut(output, "gave up"); !strings.Contains(left, pinned.Namespace+"/"+pinned.SecretName) {
		t.Errorf("the straggler is not named:\n%s", output)
	}
	s.await(t, 3, 2)

	// It catches up when the tenant lets go.
	secret := s.Cluster.Secret(t, pinned.Namespace, pinned.SecretName)
	secret.Finalizers = nil
	cluster.Must(t, s.Client.Update(t.Context(), secret))
	awaitCurrent(t, pinned.files, s.state(t))
}
