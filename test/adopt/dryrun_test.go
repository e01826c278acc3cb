package adopt_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestDryRunEndsAsTheRealRunDoes(t *testing.T) {
	t.Parallel()
	c, old := cluster.Shared(t), goCA(t, ca.P256, nil)
	admin := cluster.Kubeconfig(t, c.Config())
	going, full := c.Namespace(t, "going"), c.Namespace(t, "full")
	c.Terminate(t, going)
	c.FillSecretQuota(t, full)
	limited := func(secretVerbs string) []string {
		ns := c.Namespace(t, "system")
		account := c.Account(t, ns)
		account.Grant(t, ns, cluster.Rule(secretVerbs, "secrets"), cluster.Rule("get", "configmaps"))
		return []string{"--kubeconfig", cluster.Kubeconfig(t, account.Config(t)), "-n", ns}
	}
	dangling := filepath.Join(t.TempDir(), "store")
	cluster.Must(t, os.Symlink("unmounted", dangling))

	for _, tc := range []struct {
		name   string
		args   []string
		status int
		want   string
	}{
		{"no namespace", []string{"--kubeconfig", admin, "-n", "absent"}, 1, "namespace absent does not exist: create it"},
		{"terminating", []string{"--kubeconfig", admin, "-n", going}, 1, "being terminated"},
		{"quota", []string{"--kubeconfig", admin, "-n", full}, 1, "exceeded quota"},
		{"no right on Secrets", limited("get"), 1, `cannot create resource "secrets"`},
		{"no right on ConfigMaps", limited("get,create"), 0, "left for the rotator to write"},
		{"directory that cannot be made", []string{"--dir", dangling}, 1, dangling},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			for _, dryRun := range []string{"--dry-run=true", "--dry-run=false"} {
				status, output := adopt(t, old.args(t, append(tc.args, dryRun)...)...)
				if status != tc.status {
					t.Errorf("%s gave exit status %d, want %d", dryRun, status, tc.status)
				}
				wantText(t, output, tc.want)
			}
		})
	}
}

func TestDryRunStoresNothingAndSendsNoKey(t *testing.T) {
	t.Parallel()
	c, root := cluster.Shared(t), goCA(t, ca.P256, nil)
	s := newSite(t, "old-ca", certManagerSecret(root, root))
	s.tap.Intercept(cluster.Request{Verb: cluster.Write}, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		body, err := io.ReadAll(req.Body)
		if err != nil || bytes.Contains(body, []byte("PRIVATE KEY")) {
			t.Errorf("%s was sent a key, or: %v", req.URL, err)
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
		return next.RoundTrip(req)
	})
	if status, _ := adopt(t, append(s.args, "--dry-run")...); status != 0 || s.writes() != 2 {
		t.Fatalf("exit status %d after %d trial writes, want 0 and 2", status, s.writes())
	}
	core, ns := c.Clientset.CoreV1(), s.installation.Namespace
	_, secretErr := core.Secrets(ns).Get(t.Context(), s.installation.CASecret().Name, metav1.GetOptions{})
	_, mirrorErr := core.ConfigMaps(ns).Get(t.Context(), s.installation.TrustConfigMap().Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(secretErr) || !apierrors.IsNotFound(mirrorErr) {
		t.Errorf("reading the Secret gave %v, and the ConfigMap %v", secretErr, mirrorErr)
	}
}
