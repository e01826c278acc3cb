package webhook_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/webhook"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An operator with an admission webhook, a conversion webhook and pod injection.
func ExampleAddToManager() {
	cert := webhook.NewCertificate("webhook", "my-operator.my-system.svc")
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{
		WebhookServer:          ctrlwebhook.NewServer(ctrlwebhook.Options{TLSOpts: cert.TLSOpts()}),
		HealthProbeBindAddress: ":8081",
	})
	check(err)
	rot, err := rotator.AddToManager(mgr, rotator.Config{Name: "my-operator"})
	check(err)
	injector, err := webhook.AddToManager(mgr, rot, webhook.Config{
		Webhook: cert,
		CABundles: []webhook.Target{
			{Kind: webhook.MutatingWebhookConfiguration, Name: "my-operator"},
			{Kind: webhook.CustomResourceDefinition, Name: "widgets.example.com"},
		},
	})
	check(err)
	check(mgr.AddReadyzCheck("webhook", injector.Check))
	mgr.GetWebhookServer().Register("/inject", injector.Pods())
	check(mgr.Start(signals.SetupSignalHandler()))
}

// A plain HTTPS server, with no manager and no cluster.
func ExampleCertificate_GetCertificate() {
	dir, err := os.MkdirTemp("", "rotorca")
	check(err)
	defer os.RemoveAll(dir)
	store, err := secrets.NewDir(dir)
	check(err)
	rot, err := rotator.New(store, rotator.Config{})
	check(err)
	cert := webhook.NewCertificate("content", "files.example.com")
	injector, err := webhook.New(nil, rot, webhook.Config{Certificates: []*webhook.Certificate{cert}})
	check(err)

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { check(rot.Start(ctx)) })
	running.Go(func() { check(injector.Start(ctx)) })

	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{GetCertificate: cert.GetCertificate}
	server.StartTLS()
	defer server.Close()

	status, err := rot.ValidateCA(ctx)
	check(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(status.Bundle)
	conn, err := tls.Dial("tcp", server.Listener.Addr().String(), &tls.Config{RootCAs: roots, ServerName: "files.example.com"})
	check(err)
	defer conn.Close()
	fmt.Println(conn.ConnectionState().PeerCertificates[0].DNSNames)
	// Output: [files.example.com]
}
