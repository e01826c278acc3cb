package server_test

import (
	"context"
	"math"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	rotorcav1 "github.com/rotorca/rotorca/api/v1"
	"github.com/rotorca/rotorca/internal/socket"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/server"
)

// These tests use a directory and a socket. test/service has TCP and a real API server.

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRotator(t testing.TB) *rotator.Rotator {
	t.Helper()
	store, err := secrets.NewDir(t.TempDir())
	must(t, err)
	rot, err := rotator.New(store, rotator.Config{})
	must(t, err)
	return rot
}

// serve returns a client of a new service, without waiting for its CA.
func serve(t testing.TB) rotorcav1.IssuerServiceClient {
	t.Helper()
	rot, path := newRotator(t), filepath.Join(t.TempDir(), "rotorca.sock")
	s, err := server.New(rot, server.Config{})
	must(t, err)
	listener, err := socket.Listen(path, 0o600)
	must(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ctx := t.Context()
	running.Go(func() { _ = rot.Start(ctx) })
	running.Go(func() { _ = s.Serve(ctx, listener) })

	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return socket.Dial(ctx, path) }))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return rotorcav1.NewIssuerServiceClient(conn)
}

func TestBadArgumentsAreRefusedByName(t *testing.T) {
	service := serve(t)
	for cause, req := range map[string]*rotorcav1.EnsureRequest{
		`namespace ""`:         {},
		`namespace "../up"`:    {Namespace: "../up"},
		`namespace "a\nb"`:     {Namespace: "a\nb"},
		"no more than 63":      {Namespace: strings.Repeat("a", 50000)},
		`profile "*"`:          {Namespace: "team", Profile: "*"},
		"is negative":          {Namespace: "team", MinValidity: &durationpb.Duration{Seconds: -1}},
		"nine tenths":          {Namespace: "team", MinValidity: &durationpb.Duration{Seconds: 1e11}},
		"not a valid duration": {Namespace: "team", MinValidity: &durationpb.Duration{Seconds: math.MaxInt64}},
	} {
		if _, err := service.Ensure(t.Context(), req); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), cause) {
			t.Errorf("want InvalidArgument with %q, got %v", cause, err)
		}
	}
	for profile, want := range map[string]codes.Code{"*": codes.InvalidArgument, "absent": codes.NotFound, "runner": codes.OK} {
		stream, err := service.WatchSecrets(t.Context(), &rotorcav1.WatchSecretsRequest{Profile: profile})
		must(t, err)
		if _, err := stream.Recv(); status.Code(err) != want {
			t.Errorf("watching %q: %v, want %s", profile, err, want)
		}
	}
}

func TestThereIsNoUnguardedListener(t *testing.T) {
	s, err := server.New(newRotator(t), server.Config{})
	must(t, err)
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	if err := s.Serve(t.Context(), tcp); err == nil || !strings.Contains(err.Error(), "needs a cluster") {
		t.Errorf("TCP: %v", err)
	}
	if err := s.Serve(t.Context(), abstract{tcp}); err == nil || !strings.Contains(err.Error(), "no permissions") {
		t.Errorf("an abstract socket: %v", err)
	}
}

// abstract stands in for a kind of socket that only Linux has.
type abstract struct{ net.Listener }

func (abstract) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: "@rotorca"} }

func TestLimitsCannotBeNegative(t *testing.T) {
	rot := newRotator(t)
	for _, config := range []server.Config{{RequestsPerSecond: -1}, {RequestsPerSecond: math.NaN()}, {Burst: -1}, {Concurrency: -1}, {ReviewCacheTime: -1}} {
		if _, err := server.New(rot, config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
}
