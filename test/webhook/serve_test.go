package webhook_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/webhook"
)

func configFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rotorca.yaml")
	cluster.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func get(url string) (string, error) {
	resp, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}

func TestServeInjectsPodsAndCopiesTrust(t *testing.T) {
	t.Parallel()
	cluster.Binary(t)
	s := newSite(t)
	ns := s.injected(t)
	s.target(t, webhook.MutatingWebhookConfiguration, s.Name)
	s.account.Grant(t, ns, s.trustRights()...)
	address, metrics := cluster.FreeAddress(t), cluster.FreeAddress(t)
	s.Create(t, s.mutating(address))
	p := cluster.Rotorca(t, "serve", "--kubeconfig", cluster.Kubeconfig(t, s.account.Config(t)), "--name", s.Name, "--namespace", s.home(),
		"--webhook-listen", address, "--metrics-listen", metrics, "--config", configFile(t, `
servingNames: [localhost]
trustNamespaces: [`+ns+`]
caBundles: [{kind: MutatingWebhookConfiguration, name: `+s.Name+`}]`))

	cluster.Eventually(t, func() error { _, err := get("http://" + metrics + "/readyz"); return err })
	pod := jobPod(ns, "runner")
	s.Create(t, pod)
	checkMounted(t, pod, s.Name+"-runner")
	s.awaitCopies(t, s.state(t), ns)

	text, err := get("http://" + metrics + "/metrics")
	cluster.Must(t, err)
	for _, want := range []string{
		`rotorca_injection_current{installation="%s",kind="MutatingWebhookConfiguration",name="` + s.Name + `"} 1`,
		`rotorca_pod_injections_total{installation="%s",result="injected"} 1`,
		`rotorca_serving_certificate_expiration_timestamp_seconds{installation="%s",server="webhook"}`,
	} {
		if want = fmt.Sprintf(want, s.String()); !strings.Contains(text, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	if status := p.Stop(t); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestServeCopiesTrustInADirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cluster.Rotorca(t, "serve", "--dir", dir, "--config", configFile(t, "trustNamespaces: [clients]"))
	var previous []byte
	newCopy := func() error {
		own, _ := os.ReadFile(filepath.Join(dir, "rotorca-system", "rotorca-trust", "ca.crt"))
		copied, err := os.ReadFile(filepath.Join(dir, "clients", "rotorca-trust", "ca.crt"))
		if err != nil || !bytes.Equal(copied, own) || bytes.Equal(copied, previous) {
			return fmt.Errorf("the copy is not a new and current one (%w)", err)
		}
		previous = copied
		return nil
	}
	cluster.Eventually(t, newCopy)
	if status := cluster.Rotorca(t, "rotate", "--dir", dir).Wait(t); status != 0 {
		t.Fatalf("rotate: exit status %d", status)
	}
	cluster.Eventually(t, newCopy)
}

func TestServeRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		`kind "Webhook" is not`:            {"--config", configFile(t, "caBundles: [{kind: Webhook, name: a}]")},
		"caBundles needs a cluster":        {"--config", configFile(t, "caBundles: [{kind: APIService, name: a}]")},
		"restarts needs a cluster":         {"--config", configFile(t, "restarts: true")},
		"--webhook-listen needs a cluster": {"--webhook-listen", "127.0.0.1:0"},
	} {
		dir := t.TempDir()
		p := cluster.Rotorca(t, append([]string{"serve", "--dir", dir}, args...)...)
		if status := p.Wait(t); status != 2 || !strings.Contains(p.Stderr.String(), want) {
			t.Errorf("exit status %d and %q, want 2 and %q", status, p.Stderr, want)
		}
		if written, _ := os.ReadDir(dir); len(written) > 0 {
			t.Errorf("%s: wrote %v", want, written)
		}
	}
}
