package remote_test

import (
	"context"
	"errors"
	"log"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/remote"
)

// In a pod that mounts the trust bundle and a token. Package server has an
// example that runs without a cluster.
func ExampleNew() {
	ctx := context.Background()
	issuer, err := remote.New(ctx, remote.Config{
		Address:   "rotorca.rotorca-system.svc:8443",
		CAFile:    "/var/run/rotorca-client/ca.crt",
		TokenFile: "/var/run/rotorca-client/token",
	})
	if err != nil {
		log.Fatal(err)
	}

	switch res, err := issuer.Ensure(ctx, api.Request{Namespace: "team-a"}); {
	case errors.Is(err, api.ErrNamespaceTerminating):
		log.Print("nothing to do")
	case err != nil:
		log.Fatal(err)
	default:
		log.Print("mount ", res.SecretName)
	}
}
