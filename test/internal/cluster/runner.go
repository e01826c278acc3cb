package cluster

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/mtls"
)

// Credential returns what a pod that reads the Secret once would hold.
func Credential(t testing.TB, secret *corev1.Secret) *mtls.Credential {
	t.Helper()
	credential, err := mtls.ParseCredential(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey], secret.Data["ca.crt"])
	Must(t, err)
	return credential
}

// A Runner is a gRPC server on loopback that offers the health service.
type Runner struct {
	Host   string
	Port   int
	Health *health.Server
}

// StartRunner starts a runner that serves with source, which may be a [Credential].
func StartRunner(t testing.TB, source mtls.Source, opts ...mtls.Option) *Runner {
	t.Helper()
	return StartRunnerOn(t, "127.0.0.1", mtls.ServerOptions(source, opts...)...)
}

// StartRunnerOn starts a runner on a loopback host, with any credentials.
func StartRunnerOn(t testing.TB, host string, opts ...grpc.ServerOption) *Runner {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	Must(t, err)
	runner := &Runner{Host: host, Port: listener.Addr().(*net.TCPAddr).Port, Health: health.NewServer()}
	server := grpc.NewServer(opts...)
	grpc_health_v1.RegisterHealthServer(server, runner.Health)
	go func() { _ = server.Serve(listener) }() // a failure shows in the calls
	t.Cleanup(server.Stop)
	return runner
}

// Call makes one call as the operator, on a connection of its own.
func (r *Runner) Call(ctx context.Context, result api.Result) error {
	conn, err := result.Dial(r.Host, r.Port)
	if err != nil {
		return err
	}
	defer conn.Close()
	return Check(ctx, conn)
}

// Check makes one call of the health service.
func Check(ctx context.Context, conn grpc.ClientConnInterface) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}
