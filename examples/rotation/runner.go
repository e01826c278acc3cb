package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/mtls"
)

// A reader is a runner's way of reading its mounted Secret.
type reader struct {
	name, habit string
	open        func(ctx context.Context, dir string, loaded func(*mtls.Credential)) (mtls.Source, error)
}

var reloading = reader{"team-a", "reloads its files", func(ctx context.Context, dir string, loaded func(*mtls.Credential)) (mtls.Source, error) {
	return mtls.WatchDir(ctx, dir, mtls.OnReload(func(current *mtls.Credential, err error) {
		if err == nil {
			loaded(current)
		}
	}))
}}

var once = reader{"team-b", "reads its files once", func(_ context.Context, dir string, loaded func(*mtls.Credential)) (mtls.Source, error) {
	var files [3][]byte
	for i, name := range []string{"tls.crt", "tls.key", "ca.crt"} {
		var err error
		if files[i], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	credential, err := mtls.ParseCredential(files[0], files[1], files[2])
	if err != nil {
		return nil, err
	}
	loaded(credential)
	return credential, nil
}}

// A runner is a gRPC server, and the operator's record of calling it.
type runner struct {
	reader
	timeline *timeline
	source   mtls.Source
	port     int
	result   api.Result

	calls, failed atomic.Int64
}

// startRunner does what an operator does: it asks for the namespace's Secret,
// and starts a server that has only that Secret's files.
func (d *demo) startRunner(ctx context.Context, namespace string, read reader) (*runner, error) {
	result, err := d.rotator.Ensure(ctx, api.Request{Namespace: namespace})
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(d.dir, namespace, result.SecretName)
	if d.fleet != nil {
		if err := d.mount(ctx, result, dir); err != nil {
			return nil, err
		}
	}

	source, err := read.open(ctx, dir, func(c *mtls.Credential) {
		d.say(read.name, "serves a leaf from %q; bridges: %d, roots: %d", c.Leaf().Issuer.CommonName, len(c.Chain())-1, len(c.Roots()))
	})
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(mtls.ServerOptions(source)...)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	context.AfterFunc(ctx, server.Stop)
	d.running.Go(func() { d.abort(server.Serve(listener)) })

	return &runner{reader: read, timeline: &d.timeline, source: source, port: listener.Addr().(*net.TCPAddr).Port, result: result}, nil
}

func (r *runner) keepCalling(ctx context.Context, stop <-chan struct{}) {
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for {
		if err := r.call(ctx); err != nil && ctx.Err() == nil && r.failed.Add(1) == 1 {
			r.timeline.say(r.name, "first failure: %v", err)
		}
		r.calls.Add(1)
		select {
		case <-stop:
			return
		case <-tick.C:
		}
	}
}

// call makes a new connection, and so a full handshake, which is not retried.
func (r *runner) call(ctx context.Context) error {
	conn, err := r.result.Dial("127.0.0.1", r.port, grpc.WithDisableRetry())
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}
