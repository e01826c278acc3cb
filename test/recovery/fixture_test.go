// Package recovery_test loses and damages the CA Secret, and follows
// docs/recovery.md with a real kubectl.
package recovery_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/manual"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

const page = "recovery.md"

// A site is an installation with one tenant, whose runner has read its Secret once.
type site struct {
	*cluster.Cluster
	system  string
	clock   cluster.Clock
	shell   manual.Shell
	replica *cluster.Replica

	request api.Request
	minted  *corev1.Secret
	runner  *cluster.Runner
}

func newSite(t *testing.T) *site {
	t.Helper()
	c := cluster.Shared(t)
	s := &site{Cluster: c, system: c.Namespace(t, "system"), request: api.Request{Namespace: c.Namespace(t, "team")}}
	s.shell = manual.Shell{Dir: t.TempDir(), Kubeconfig: cluster.Kubeconfig(t, c.Config()), Namespace: s.system}
	s.start(t)
	s.minted = s.secret(t)
	s.runner = cluster.StartRunner(t, cluster.Credential(t, s.minted))
	return s
}

func (s *site) config() rotator.Config { return rotator.Config{Namespace: s.system, Now: s.clock.Now} }

// launch starts a replica, which may never become ready.
func (s *site) launch(t *testing.T) {
	t.Helper()
	s.replica = cluster.NewReplica(t, s.Config(), s.config())
	s.replica.Tap.ShiftDate(s.clock.Offset())
	s.replica.Manager.Run(t)
}

func (s *site) start(t *testing.T) {
	t.Helper()
	s.launch(t)
	cluster.Receive(t, s.replica.Ready())
	cluster.Receive(t, s.replica.Manager.Elected())
}

func (s *site) secret(t *testing.T) *corev1.Secret {
	t.Helper()
	secret, err := s.replica.Secret(t.Context(), s.request)
	cluster.Must(t, err)
	return secret
}

func (s *site) caSecret(t *testing.T) *corev1.Secret {
	t.Helper()
	return s.Secret(t, s.system, "rotorca-ca")
}

func (s *site) trust() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.system, Name: "rotorca-trust"}}
}

// overwrite replaces the CA Secret's data, and returns the Secret.
func (s *site) overwrite(t *testing.T, data map[string][]byte) *corev1.Secret {
	t.Helper()
	secret := s.caSecret(t)
	secret.Data = data
	cluster.Must(t, s.Client.Update(t.Context(), secret))
	return secret
}

func (s *site) rotate(t *testing.T, rotation ca.Rotation) {
	t.Helper()
	before, err := s.replica.Installation().RequestRotation(t.Context(), s.replica.Store(), rotation, s.clock.Now())
	cluster.Must(t, err)
	cluster.Eventually(t, func() error {
		status, err := s.replica.ValidateCA(t.Context())
		if err == nil && status.Generation == before.Status().Generation {
			return errors.New("it has not rotated")
		}
		return err
	})
}

// call calls the runner as its operator.
func (s *site) call(t *testing.T) error {
	t.Helper()
	result, err := s.replica.Ensure(t.Context(), s.request)
	cluster.Must(t, err)
	return s.runner.Call(t.Context(), result)
}

// checkUndisturbed checks that the CA is usable and is the one that the tenant knows.
func (s *site) checkUndisturbed(t *testing.T) {
	t.Helper()
	cluster.Receive(t, s.replica.Ready())
	status, err := s.replica.ValidateCA(t.Context())
	cluster.Must(t, err)
	if !bytes.Equal(status.Bundle, s.minted.Data["ca.crt"]) || s.secret(t).ResourceVersion != s.minted.ResourceVersion {
		t.Error("the CA or the tenant's Secret has changed")
	}
	cluster.Must(t, s.call(t))
}

// checkRefuses checks that the replica finds the CA unusable, says why, and has
// written no Secret or ConfigMap since its tap was reset.
func (s *site) checkRefuses(t *testing.T, wanted ...string) {
	t.Helper()
	_, caErr := s.replica.ValidateCA(t.Context())
	_, mintErr := s.replica.Ensure(t.Context(), api.Request{Namespace: s.Namespace(t, "newcomer")})
	for _, err := range []error{caErr, mintErr} {
		if !errors.Is(err, api.ErrCAUnusable) || slices.ContainsFunc(wanted, func(want string) bool { return !strings.Contains(err.Error(), want) }) {
			t.Errorf("got %v, want CAUnusable with %q", err, wanted)
		}
	}
	for _, resource := range []string{"secrets", "configmaps"} {
		if writes := s.replica.Tap.Requests(cluster.Request{Verb: cluster.Write, Resource: resource}); len(writes) > 0 {
			t.Errorf("the replica wrote: %v", writes)
		}
	}
}

func (s *site) awaitWarning(t *testing.T, reason string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if !slices.ContainsFunc(s.Events(t, s.system), func(e corev1.Event) bool { return e.Reason == reason && e.Type == corev1.EventTypeWarning }) {
			return fmt.Errorf("there is no warning Event %s", reason)
		}
		return nil
	})
}
