package tofu_test

import (
	"context"
	"log"
	"time"

	"google.golang.org/grpc"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/rotorca/rotorca/compat/tofu"
)

func ExampleAddRotator() {
	ctx := context.Background()
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	rotator := &tofu.CertRotator{
		Ready:                         make(chan struct{}),
		CAValidityDuration:            7 * 24 * time.Hour,
		TriggerCARotation:             make(chan tofu.Trigger),
		TriggerNamespaceTLSGeneration: make(chan tofu.Trigger),
	}
	if err := tofu.AddRotator(ctx, mgr, rotator); err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(mgr.Start(ctx)) }()

	// In a reconciler:
	<-rotator.Ready
	trigger := tofu.Trigger{Namespace: "team-a", Ready: make(chan *tofu.TriggerResult)}
	rotator.TriggerNamespaceTLSGeneration <- trigger
	result := <-trigger.Ready
	if result.Err != nil {
		log.Fatal(result.Err)
	}
	log.Println("start a runner with the Secret", result.Secret.Name)

	creds, err := rotator.ClientCredentials(ctx, "team-a")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("10-0-0-7.team-a.pod.cluster.local:30000", grpc.WithTransportCredentials(creds))
	if err != nil {
		log.Fatal(err)
	}
	_ = conn.Close()
}

func ExampleServerCredentials() {
	reader, err := client.New(config.GetConfigOrDie(), client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	creds, err := tofu.ServerCredentials(context.Background(), reader, client.ObjectKey{Namespace: "team-a", Name: "tofu-controller-runner"})
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.Creds(creds))
	server.Stop()
}
