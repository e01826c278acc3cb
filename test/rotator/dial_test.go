package rotator_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/internal/atomicdir"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// mount keeps a Secret's files in a directory as the kubelet does, and returns
// a runner's view of it.
func (in *installation) mount(namespace string) mtls.Source {
	t := in.t
	t.Helper()
	dir, secret := t.TempDir(), in.secret(namespace)
	cluster.Must(t, atomicdir.Write(dir, secret.Data, 0o600))

	ctx, unmount := context.WithCancel(t.Context())
	unmounted := make(chan struct{})
	go func() {
		defer close(unmounted)
		for version := secret.ResourceVersion; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if secret, err := in.Clientset.CoreV1().Secrets(namespace).Get(ctx, secret.Name, metav1.GetOptions{}); err == nil && secret.ResourceVersion != version {
				version = secret.ResourceVersion
				if err := atomicdir.Write(dir, secret.Data, 0o600); err != nil {
					t.Error(err)
				}
			}
		}
	}()
	t.Cleanup(func() {
		unmount()
		<-unmounted
	})
	source, err := mtls.WatchDir(ctx, dir)
	cluster.Must(t, err)
	return source
}

// wantFailure checks that err blames the given layer, and no other.
func wantFailure(t *testing.T, err error, layer string) {
	t.Helper()
	if err == nil {
		t.Fatalf("the call succeeded, want %q", layer)
	}
	for _, text := range []string{"dial tcp", "TLS failed", "authorization failed"} {
		if strings.Contains(err.Error(), text) != (text == layer) {
			t.Fatalf("got error %q, want one that says only %q", err, layer)
		}
	}
}

func TestDialNeedsNoDNS(t *testing.T) {
	in := install(t)
	in.config.ClusterDomain = "Nowhere.Invalid." // never resolves: RFC 6761, section 6.4
	r, ns := in.start(), in.tenant()
	result := in.ensure(r, ns)
	if want := "runner." + ns + ".pod.nowhere.invalid"; result.ServerName() != want {
		t.Errorf("the server name is %q, want %q", result.ServerName(), want)
	}
	credential := cluster.Credential(t, in.secret(ns))

	for _, host := range []string{"127.0.0.1", "::1"} {
		cluster.Must(t, cluster.StartRunnerOn(t, host, mtls.ServerOptions(credential)...).Call(t.Context(), result))

		listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
		cluster.Must(t, err)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			caller, _ := mtls.PeerIdentity(req.Context())
			_, _ = io.WriteString(w, caller.String())
		})}
		mtls.ConfigureServer(server, credential)
		go func() { _ = server.ServeTLS(listener, "", "") }()
		t.Cleanup(func() { _ = server.Close() })

		resp, err := (&http.Client{Transport: result.Transport()}).Get("https://" + listener.Addr().String())
		cluster.Must(t, err)
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if want := "spiffe://nowhere.invalid/ns/" + ns + "/operator/runner"; err != nil || string(body) != want {
			t.Errorf("the runner on %s saw %q (%v), want %q", host, body, err, want)
		}
	}
}

func TestFailedDialNamesTheLayer(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	result := in.ensure(r, ns)
	credential := cluster.Credential(t, in.secret(ns))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	cluster.Must(t, err)
	cluster.Must(t, listener.Close())
	gone := cluster.Runner{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port}
	wantFailure(t, gone.Call(t.Context(), result), "dial tcp")

	other := newInstallation(t)
	other.grantTenants("")
	other.ensure(other.start(), ns)
	wantFailure(t, cluster.StartRunner(t, cluster.Credential(t, other.secret(ns))).Call(t.Context(), result), "TLS failed")

	choosy := cluster.StartRunner(t, credential, mtls.WithAuthorizer(mtls.AllowRoles(mtls.RolePeer)))
	wantFailure(t, choosy.Call(t.Context(), result), "authorization failed")
}
