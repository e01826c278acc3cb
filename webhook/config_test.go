package webhook_test

import (
	"crypto/tls"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/webhook"
)

func TestNewRefusesBadConfig(t *testing.T) {
	store, err := secrets.NewDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	rot, err := rotator.New(store, rotator.Config{})
	if err != nil {
		t.Fatal(err)
	}
	taken := webhook.NewCertificate("web", "localhost")
	if _, err := taken.GetCertificate(&tls.ClientHelloInfo{}); err == nil || !strings.Contains(err.Error(), "list it in a webhook.Config") {
		t.Errorf("a certificate that is in no Config gave %v", err)
	}
	if _, err := webhook.New(nil, rot, webhook.Config{Webhook: taken}); err != nil {
		t.Fatal(err)
	}

	target := webhook.Target{Kind: webhook.APIService, Name: "v1.example.com"}
	for want, config := range map[string]webhook.Config{
		`kind "apiservice" is not`:       {CABundles: []webhook.Target{{Kind: "apiservice", Name: "a"}}},
		`APIService name "a/b"`:          {CABundles: []webhook.Target{{Kind: webhook.APIService, Name: "a/b"}}},
		"v1.example.com is listed twice": {CABundles: []webhook.Target{target, target}},
		"the limit is 256":               {CABundles: make([]webhook.Target, 257)},
		"caBundles needs a cluster":      {CABundles: []webhook.Target{target}},
		"fastDelivery needs a cluster":   {FastDelivery: true},
		`trustNamespaces: "Team"`:        {TrustNamespaces: []string{"Team"}},
		"trustNamespaceSelector":         {TrustNamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": ""}}},
		"no DNS name":                    {Webhook: webhook.NewCertificate("web")},
		"looks like an IP address":       {Webhook: webhook.NewCertificate("web", "10.0.0.1")},
		`server "web.system.svc"`:        {Webhook: webhook.NewCertificate("web.system.svc", "localhost")},
		"is nil":                         {Certificates: []*webhook.Certificate{nil}},
		"used twice":                     {Webhook: webhook.NewCertificate("web", "a"), Certificates: []*webhook.Certificate{webhook.NewCertificate("web", "b")}},
		"another Injector has it":        {Webhook: taken},
	} {
		if _, err := webhook.New(nil, rot, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}
