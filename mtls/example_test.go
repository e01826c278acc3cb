package mtls_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/internal/testpki"
	"github.com/rotorca/rotorca/mtls"
)

// A gRPC runner follows its mounted Secret, and its operator calls it by address.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, operator, unmount := mountSecret() // in a pod, dir is /var/run/rotorca
	defer unmount()

	source, err := mtls.WatchDir(ctx, dir)
	check(err)
	server := grpc.NewServer(mtls.ServerOptions(source)...)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	name := mtls.WithServerName("runner.team-a.pod.cluster.local")
	conn, err := grpc.NewClient(listener.Addr().String(), mtls.DialOptions(operator, name)...)
	check(err)
	defer func() { _ = conn.Close() }()
	reply, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	check(err)
	fmt.Println(reply.GetStatus())
	// Output: SERVING
}

func ExampleConfigureServer() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, operator, unmount := mountSecret()
	defer unmount()

	source, err := mtls.WatchDir(ctx, dir)
	check(err)
	server := &http.Server{
		ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			caller, _ := mtls.PeerIdentity(r.Context())
			_, _ = fmt.Fprintf(w, "hello, %s of %s", caller.Role, caller.Namespace)
		}),
	}
	mtls.ConfigureServer(server, source)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(err)
	go func() { _ = server.ServeTLS(listener, "", "") }()
	defer func() { _ = server.Close() }()

	client := &http.Client{Transport: mtls.Transport(operator, mtls.WithServerName("runner.team-a.pod.cluster.local"))}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+listener.Addr().String(), nil)
	check(err)
	resp, err := client.Do(req)
	check(err)
	defer func() { _ = resp.Body.Close() }()
	_, _ = io.Copy(os.Stdout, resp.Body)
	// Output: hello, operator of team-a
}

// The hook is the place for a runner's log lines and metrics.
func ExampleOnReload() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, _, unmount := mountSecret()
	defer unmount()

	_, err := mtls.WatchDir(ctx, dir, mtls.OnReload(func(current *mtls.Credential, err error) {
		if err == nil {
			fmt.Println("using", current.Identity())
		}
	}))
	check(err)
	// Output: using spiffe://cluster.local/ns/team-a/server/runner
}

// A runner admits a monitoring namespace as well as its own operator.
func ExampleAnyOf() {
	rule := mtls.AnyOf(mtls.AllowRoles(mtls.RoleOperator), mtls.AllowNamespace("monitoring"))
	// A server takes it as mtls.ServerOptions(source, mtls.WithAuthorizer(rule)).

	self := mtls.Identity{TrustDomain: "cluster.local", Namespace: "team-a", Role: mtls.RoleServer, Profile: "runner"}
	for _, caller := range []string{"team-a/operator/runner", "monitoring/client/scraper", "team-b/operator/runner"} {
		id, err := mtls.ParseIdentity("spiffe://cluster.local/ns/" + caller)
		check(err)
		fmt.Println(caller, rule(self, mtls.Peer{Identity: id}) == nil)
	}
	// Output:
	// team-a/operator/runner true
	// monitoring/client/scraper true
	// team-b/operator/runner false
}

// mountSecret stands in for rotorca and the kubelet.
func mountSecret() (dir string, operator mtls.Source, unmount func()) {
	dir, err := os.MkdirTemp("", "rotorca")
	check(err)
	ca := testpki.NewCA()
	chain, key := ca.Issue(leafFor(runnerA))
	keyPEM, err := pemfile.EncodeKey(key)
	check(err)
	check(os.WriteFile(filepath.Join(dir, "tls.key"), keyPEM, 0o600))
	check(os.WriteFile(filepath.Join(dir, "tls.crt"), pemfile.EncodeCertificates(chain...), 0o600))
	check(os.WriteFile(filepath.Join(dir, "ca.crt"), pemfile.EncodeCertificates(ca.Roots...), 0o600))

	chain, key = ca.Issue(leafFor(operatorA))
	operator, err = mtls.NewCredential(chain, key, ca.Roots)
	check(err)
	return dir, operator, func() { _ = os.RemoveAll(dir) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
