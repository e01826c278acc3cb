// Command runner is the pod that the example operator starts. It serves gRPC
// with the credential mounted in it, and needs no access to Kubernetes.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"

	"github.com/rotorca/rotorca/examples/operator/greeting"
	"github.com/rotorca/rotorca/mtls"
)

func main() {
	dir := flag.String("dir", "/var/run/rotorca", "the `directory` of tls.crt, tls.key and ca.crt")
	check := flag.Bool("check", false, "load the credential and exit")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir, *check)
	stop()
	if err != nil {
		slog.Error("The runner failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir string, check bool) error {
	registry := prometheus.NewRegistry()
	source, err := mtls.WatchDir(ctx, dir, mtls.OnReload(exportLoaded(registry)))
	if err != nil || check {
		return err
	}

	// By default this admits only the operator of the runner's own namespace and profile.
	server := grpc.NewServer(mtls.ServerOptions(source)...)
	greeting.Register(server, greet)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", greeting.Port))
	if err != nil {
		return err
	}

	// The readiness probe asks for the metrics, so they start once gRPC listens.
	metrics := &http.Server{
		Addr:              fmt.Sprintf(":%d", greeting.MetricsPort),
		Handler:           promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		ReadHeaderTimeout: 10 * time.Second,
	}
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(listener) }()
	go func() { failed <- metrics.ListenAndServe() }()

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		server.GracefulStop()
		return metrics.Close()
	}
}

func greet(ctx context.Context, name string) (string, error) {
	caller, err := mtls.PeerIdentity(ctx)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("Hello, %s! You called as %s.", name, caller), nil
}
