// Package distrust_test checks that a distrust ends the use of a leaked CA key,
// and that nothing else suffers more than it must.
package distrust_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/internal/atomicdir"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// A site is one installation. Its clock may jump by less than leaves are
// backdated, so peers, which go by the real one, still accept them.
type site struct {
	*cluster.Cluster
	secrets.Installation
	profile rotator.Profile
	clock   cluster.Clock
}

func newSite(t *testing.T, profile rotator.Profile) *site {
	t.Helper()
	c := cluster.Shared(t)
	return &site{Cluster: c, Installation: secrets.Installation{Name: cluster.Unique("ca"), Namespace: c.Namespace(t, "system")}, profile: profile}
}

func (s *site) start(t *testing.T) *cluster.Replica {
	t.Helper()
	namespace := s.Installation.Namespace
	config := rotator.Config{Name: s.Name, Namespace: namespace, Profiles: []rotator.Profile{s.profile}, Now: s.clock.Now}
	return cluster.StartReplica(t, s.Config(), config, cluster.Elect(namespace, s.Name))
}

func (s *site) startLeader(t *testing.T) *cluster.Replica {
	t.Helper()
	replica := s.start(t)
	cluster.Receive(t, replica.Manager.Elected())
	return replica
}

// state reads the CA Secret, as a thief would.
func (s *site) state(t *testing.T) *secrets.State {
	t.Helper()
	store, err := secrets.NewKube(s.Config())
	cluster.Must(t, err)
	state, _, err := s.Read(t.Context(), store, s.CASecret())
	cluster.Must(t, err)
	return state
}

// await returns the state once it has that generation and epoch.
func (s *site) await(t *testing.T, generation, epoch uint64) (state *secrets.State) {
	t.Helper()
	cluster.Eventually(t, func() error {
		state = s.state(t)
		if got := state.Status(); got.Generation != generation || got.Epoch != epoch {
			return fmt.Errorf("generation %d signs in epoch %d, want %d and %d", got.Generation, got.Epoch, generation, epoch)
		}
		return nil
	})
	return state
}

// distrust runs "rotorca rotate --distrust".
func (s *site) distrust(t *testing.T, wantStatus int, flags ...string) (output string) {
	t.Helper()
	process := cluster.Rotorca(t, append([]string{"rotate", "--distrust",
		"--kubeconfig", cluster.Kubeconfig(t, s.Config()), "--name", s.Name, "--namespace", s.Installation.Namespace}, flags...)...)
	if status := process.Wait(t); status != wantStatus {
		t.Fatalf("exit status %d, want %d", status, wantStatus)
	}
	return process.Output.String()
}

// A tenant has a runner that follows its mounted Secret.
type tenant struct {
	api.Result
	files  mtls.Source
	runner *cluster.Runner
}

func (s *site) newTenant(t *testing.T, issuer api.Issuer) tenant {
	t.Helper()
	result, err := issuer.Ensure(t.Context(), api.Request{Namespace: s.Cluster.Namespace(t, "team")})
	cluster.Must(t, err)
	files, err := mtls.WatchDir(t.Context(), s.mount(t, result))
	cluster.Must(t, err)
	return tenant{result, files, cluster.StartRunner(t, files)}
}

// mount keeps a directory current with a Secret, as the kubelet does: late, and
// not in step with any other.
func (s *site) mount(t *testing.T, result api.Result) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "volume")
	cluster.Must(t, atomicdir.Write(dir, s.Cluster.Secret(t, result.Namespace, result.SecretName).Data, 0o600))
	var kubelet sync.WaitGroup
	t.Cleanup(kubelet.Wait)
	kubelet.Go(func() {
		for version := ""; t.Context().Err() == nil; time.Sleep(400 * time.Millisecond) {
			secret, err := s.Clientset.CoreV1().Secrets(result.Namespace).Get(t.Context(), result.SecretName, metav1.GetOptions{})
			if err == nil && secret.ResourceVersion != version && atomicdir.Write(dir, secret.Data, 0o600) == nil {
				version = secret.ResourceVersion
			}
		}
	})
	return dir
}

// awaitCurrent waits until source holds a leaf of state's signing generation,
// and exactly its roots.
func awaitCurrent(t *testing.T, source mtls.Source, state *secrets.State) {
	t.Helper()
	cluster.Eventually(t, func() error {
		held, err := source.Credential(t.Context())
		if err != nil {
			return err
		}
		return errors.Join(held.Leaf().CheckSignatureFrom(state.Authority.Signing().Root), sameRoots(held.Roots(), state))
	})
}

func sameRoots(roots []*x509.Certificate, state *secrets.State) error {
	if want := state.Authority.Roots(); !slices.EqualFunc(roots, want, (*x509.Certificate).Equal) {
		return fmt.Errorf("its %d roots are not the current %d", len(roots), len(want))
	}
	return nil
}

// forge signs a leaf for the tenant with a leaked key. Its holder also trusts
// the roots of public, so that any refusal is the other end's.
func (n tenant) forge(t *testing.T, role mtls.Role, leaked, public *secrets.State) *mtls.Credential {
	t.Helper()
	leaf := ca.Leaf{Identity: n.Identity, DNSNames: n.DNSNames, Lifetime: time.Hour}
	leaf.Identity.Role = role
	cert, key, err := leaked.Authority.Issue(leaf, ca.P256, time.Now())
	cluster.Must(t, err)
	chain := append([]*x509.Certificate{cert}, leaked.Authority.Bridges()...)
	credential, err := mtls.NewCredential(chain, key, slices.Concat(leaked.Authority.Roots(), public.Authority.Roots()))
	cluster.Must(t, err)
	return credential
}

// posings returns what comes of posing as the tenant's operator, and as its runner.
func (n tenant) posings(t *testing.T, leaked, public *secrets.State) (asOperator, asRunner error) {
	t.Helper()
	asOperator = cluster.Check(t.Context(), n.dialAs(t, n.forge(t, mtls.RoleOperator, leaked, public)))
	asRunner = cluster.StartRunner(t, n.forge(t, mtls.RoleServer, leaked, public)).Call(t.Context(), n.Result)
	return asOperator, asRunner
}

func (n tenant) checkForgeriesRefused(t *testing.T, leaked, public *secrets.State) {
	t.Helper()
	asOperator, asRunner := n.posings(t, leaked, public)
	for _, err := range []error{asOperator, asRunner} {
		if err == nil || !strings.Contains(err.Error(), "TLS failed") {
			t.Errorf("in %s, a forged leaf gave %v", n.Namespace, err)
		}
	}
}

func (n tenant) dialAs(t *testing.T, source mtls.Source) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(net.JoinHostPort(n.runner.Host, strconv.Itoa(n.runner.Port)), mtls.DialOptions(source, mtls.WithServerName(n.ServerName()))...)
	cluster.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
