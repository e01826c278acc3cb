package rotator_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

func ExampleAddToManager() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{LeaderElection: true, LeaderElectionID: "my-operator"})
	if err != nil {
		log.Fatal(err)
	}
	rot, err := rotator.AddToManager(mgr, rotator.Config{Name: "my-operator"})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.AddReadyzCheck("rotorca", rot.Check); err != nil {
		log.Fatal(err)
	}
	// Hand rot to the reconcilers as an api.Issuer, and start the manager.
}

// The directory store runs the real rotator with no cluster, as in a unit test.
func ExampleNew() {
	dir, _ := os.MkdirTemp("", "rotorca")
	defer os.RemoveAll(dir)
	store, _ := secrets.NewDir(dir)
	rot, _ := rotator.New(store, rotator.Config{Name: "my-operator"})

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	running.Go(func() { _ = rot.Start(ctx) })

	res, err := rot.Ensure(ctx, api.Request{Namespace: "team-a"})
	fmt.Println(res.SecretName, res.DNSNames, err)
	fmt.Println(res.Identity)
	// Output:
	// my-operator-runner [*.team-a.pod.cluster.local] <nil>
	// spiffe://cluster.local/ns/team-a/server/runner
}
