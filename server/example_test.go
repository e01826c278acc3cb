package server_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/remote"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/server"
)

// A service on a socket, and its client.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "rotorca") // private, which guards the socket
	check(err)
	defer os.RemoveAll(dir)

	store, err := secrets.NewDir(dir)
	check(err)
	rot, err := rotator.New(store, rotator.Config{})
	check(err)
	service, err := server.New(rot, server.Config{})
	check(err)
	listener, err := net.Listen("unix", filepath.Join(dir, ".sock"))
	check(err)

	ctx, stop := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error { return rot.Start(ctx) })
	running.Go(func() error { return service.Serve(ctx, listener) })

	issuer, err := remote.New(ctx, remote.Config{Address: "unix:" + listener.Addr().String()})
	check(err)
	res, err := issuer.Ensure(ctx, api.Request{Namespace: "team-a"})
	check(err)
	operator, err := res.Operator.Credential(ctx)
	check(err)
	fmt.Println(res.SecretName)
	fmt.Println(operator.Identity())

	stop()
	check(running.Wait())
	// Output:
	// rotorca-runner
	// spiffe://cluster.local/ns/team-a/operator/runner
}
