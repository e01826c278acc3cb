// Package cli_test runs the rotorca command against a real API server.
package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// An installation has a name and a namespace that no other test uses.
type installation struct {
	*cluster.Cluster
	t               *testing.T
	name, namespace string
	// secret is the name of the default profile's Secrets.
	secret string
}

func install(t *testing.T) *installation {
	t.Parallel()
	c, name := cluster.Shared(t), cluster.Unique("ca")
	return &installation{Cluster: c, t: t, name: name, namespace: c.Namespace(t, "system"), secret: name + "-runner"}
}

// start runs rotorca with the rights of config.
func (in *installation) start(config *rest.Config, args ...string) *cluster.Process {
	in.t.Helper()
	return cluster.Rotorca(in.t, slices.Concat(args, []string{"--name", in.name, "-n", in.namespace, "--kubeconfig", cluster.Kubeconfig(in.t, config)})...)
}

// exits checks the exit status, and that the output matches each pattern.
func (in *installation) exits(p *cluster.Process, status int, patterns ...string) {
	in.t.Helper()
	cluster.Must(in.t, in.outcome(p, status, patterns...))
}

func (in *installation) outcome(p *cluster.Process, status int, patterns ...string) error {
	in.t.Helper()
	if got := p.Wait(in.t); got != status {
		return fmt.Errorf("the exit status is %d, want %d:\n%s", got, status, p.Output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(p.Output.String()) {
			return fmt.Errorf("no match for %q in\n%s", pattern, p.Output)
		}
	}
	return nil
}

// account has the rights that rotorca needs in its own namespace, and no others.
func (in *installation) account() cluster.Account {
	account := in.Account(in.t, in.namespace)
	account.Grant(in.t, in.namespace,
		cluster.Rule("get,list,watch,update", "secrets", in.name+"-ca"),
		cluster.Rule("get,list,watch,update", "configmaps", in.name+"-trust"),
		cluster.Rule("get,update", "leases.coordination.k8s.io", in.name),
		cluster.Rule("create", "secrets"), cluster.Rule("create", "configmaps"), cluster.Rule("create", "leases.coordination.k8s.io"),
		cluster.Rule("create,patch", "events"))
	return account
}

func (in *installation) awaitSecrets(namespaces ...string) {
	in.t.Helper()
	for _, namespace := range namespaces {
		cluster.Eventually(in.t, func() error {
			_, err := in.Clientset.CoreV1().Secrets(namespace).Get(in.t.Context(), in.secret, metav1.GetOptions{})
			return err
		})
	}
}

func writeFile(t *testing.T, format string, args ...any) string {
	path := filepath.Join(t.TempDir(), "file")
	cluster.Must(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}
