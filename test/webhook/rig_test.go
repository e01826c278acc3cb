// Package webhook_test has a real API server call the real webhooks. Every
// replica runs with just the rights that the documentation lists.
package webhook_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/webhook"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// quiet is how long a test watches for something that must not happen.
const quiet = 1500 * time.Millisecond

// A site is an installation, and the account that it runs as.
type site struct {
	*cluster.Cluster
	secrets.Installation
	account  cluster.Account
	profiles []rotator.Profile
	store    secrets.Store
}

// newSite grants the rotator's rights, on Secrets everywhere.
func newSite(t testing.TB, profiles ...rotator.Profile) *site {
	t.Helper()
	c := cluster.Shared(t)
	s := &site{Cluster: c, profiles: profiles, Installation: secrets.Installation{Name: cluster.Unique("ca"), Namespace: c.Namespace(t, "system")}}
	var err error
	s.store, err = secrets.NewKube(c.Config())
	cluster.Must(t, err)

	names := []string{s.Name + "-runner"}
	for _, p := range profiles {
		names = append(names, s.Name+"-"+cmp.Or(p.Name, "runner"))
	}
	s.account = c.Account(t, s.home())
	s.account.Grant(t, s.home(),
		cluster.Rule("get,list,watch,update", "secrets", s.CASecret().Name),
		cluster.Rule("get,list,watch,update", "configmaps", s.TrustConfigMap().Name),
		cluster.Rule("create", "configmaps"), cluster.Rule("create,patch", "events"),
		cluster.Rule("get,create,update", "leases.coordination.k8s.io"))
	s.account.Grant(t, "", cluster.Rule("get,list,watch,update,delete", "secrets", names...), cluster.Rule("create", "secrets"))
	return s
}

func (s *site) home() string { return s.Installation.Namespace }

func (s *site) tenant(t testing.TB, labels ...string) string {
	t.Helper()
	return s.Cluster.Namespace(t, "team", labels...)
}

// target returns a target that the account may patch.
func (s *site) target(t testing.TB, kind webhook.Kind, name string) webhook.Target {
	t.Helper()
	group := map[webhook.Kind]string{webhook.CustomResourceDefinition: "apiextensions", webhook.APIService: "apiregistration"}[kind]
	resource := strings.ToLower(string(kind)) + "s." + cmp.Or(group, "admissionregistration") + ".k8s.io"
	s.account.Grant(t, "", cluster.Rule("get,list,watch,patch", resource, name))
	return webhook.Target{Kind: kind, Name: name}
}

// state returns what is stored.
func (s *site) state(t testing.TB) *secrets.State {
	t.Helper()
	state, _, err := s.Read(t.Context(), s.store, s.CASecret())
	cluster.Must(t, err)
	return state
}

// rotate returns once the leader has made the rotation.
func (s *site) rotate(t testing.TB, rotation ca.Rotation) *secrets.State {
	t.Helper()
	before, err := s.RequestRotation(t.Context(), s.store, rotation, time.Now())
	cluster.Must(t, err)
	var state *secrets.State
	cluster.Eventually(t, func() error {
		state = s.state(t)
		return expect(state.Authority.Signing().Number > before.Authority.Signing().Number, "the CA has not rotated")
	})
	return state
}

// awaitEvent waits for an Event with the reason, and the text in its message.
func (s *site) awaitEvent(t testing.TB, reason, text string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		for _, event := range s.Events(t, s.home()) {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("no Event %s says %q", reason, text)
	})
}

// A replica is an operator's process.
type replica struct {
	*cluster.Replica
	injector *webhook.Injector
	address  string       // of its webhook server
	admitted atomic.Int64 // requests at /validate
}

// newReplica returns a replica that is not yet running. If config has a Webhook
// certificate, it serves /validate and /inject.
func (s *site) newReplica(t testing.TB, config webhook.Config, opts ...cluster.ManagerOption) *replica {
	t.Helper()
	r := &replica{address: cluster.FreeAddress(t)}
	if config.Webhook != nil {
		opts = append(opts, func(o *manager.Options) {
			http1 := func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }
			o.WebhookServer = ctrlwebhook.NewServer(ctrlwebhook.Options{
				Host: "127.0.0.1", Port: portOf(t, r.address), TLSOpts: append(config.Webhook.TLSOpts(), http1),
			})
		})
	}
	r.Replica = cluster.NewReplica(t, s.account.Config(t), rotator.Config{Name: s.Name, Namespace: s.home(), Profiles: s.profiles}, opts...)
	config.Registerer = r.Metrics
	var err error
	r.injector, err = webhook.AddToManager(r.Manager, r.Rotator, config)
	cluster.Must(t, err)
	if config.Webhook == nil {
		return r
	}

	allow := &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		r.admitted.Add(1)
		return admission.Allowed("")
	})}
	r.Manager.GetWebhookServer().Register("/validate", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Connection", "close") // so that every request is a handshake
		allow.ServeHTTP(w, req)
	}))
	r.Manager.GetWebhookServer().Register("/inject", r.injector.Pods())
	return r
}

// elect is for replicas that run together. One alone leads with no Lease to renew.
func (s *site) elect() cluster.ManagerOption { return cluster.Elect(s.home(), s.Name) }

// start returns a replica that is running and ready.
func (s *site) start(t testing.TB, config webhook.Config, opts ...cluster.ManagerOption) *replica {
	t.Helper()
	r := s.newReplica(t, config, opts...)
	r.Run(t)
	cluster.Eventually(t, r.ready)
	return r
}

func (r *replica) ready() error { return r.injector.Check(nil) }

func (r *replica) awaitMetric(t testing.TB, want float64, name string, labels ...string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		got := cluster.Metric(t, r.Metrics, name, labels...)
		return expect(got == want, "%s%v is %v, want %v", name, labels, got, want)
	})
}

func localhost() *webhook.Certificate { return webhook.NewCertificate("webhook", "localhost") }

func portOf(t testing.TB, address string) int {
	t.Helper()
	_, text, _ := strings.Cut(address, ":")
	port, err := strconv.Atoi(text)
	cluster.Must(t, err)
	return port
}

func urlOf(address, path string) *string {
	return new("https://" + strings.Replace(address, "127.0.0.1", "localhost", 1) + path)
}

// balance stands in for a Service: it passes connections to each address in turn.
func balance(t testing.TB, addresses ...string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	cluster.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for turn := 0; ; turn++ {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			back, err := net.Dial("tcp", addresses[turn%len(addresses)])
			if err != nil {
				_ = front.Close()
				continue
			}
			go pipe(front, back)
			go pipe(back, front)
		}
	}()
	return listener.Addr().String()
}

// validating returns a configuration whose webhooks see the ConfigMaps of [site.probe].
func validating(name, address string, webhooks ...string) *registrationv1.ValidatingWebhookConfiguration {
	config := &registrationv1.ValidatingWebhookConfiguration{
		TypeMeta:   metav1.TypeMeta{APIVersion: "admissionregistration.k8s.io/v1", Kind: "ValidatingWebhookConfiguration"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}
	for _, hook := range append([]string{"first"}, webhooks...) {
		config.Webhooks = append(config.Webhooks, registrationv1.ValidatingWebhook{
			Name:                    hook + ".example.com",
			ClientConfig:            registrationv1.WebhookClientConfig{URL: urlOf(address, "/validate")},
			Rules:                   onCreate("configmaps"),
			ObjectSelector:          &metav1.LabelSelector{MatchLabels: map[string]string{"probe": name}},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(30)),
			AdmissionReviewVersions: []string{"v1"},
		})
	}
	return config
}

func onCreate(resource string) []registrationv1.RuleWithOperations {
	return []registrationv1.RuleWithOperations{{
		Operations: []registrationv1.OperationType{registrationv1.Create},
		Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
	}}
}

// probe has the API server call the webhooks of that configuration.
func (s *site) probe(ctx context.Context, name string) error {
	meta := metav1.ObjectMeta{Namespace: s.home(), Name: "probe", Labels: map[string]string{"probe": name}}
	return s.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, client.DryRunAll)
}

func (s *site) getValidating(t testing.TB, name string) *registrationv1.ValidatingWebhookConfiguration {
	t.Helper()
	config := &registrationv1.ValidatingWebhookConfiguration{}
	cluster.Must(t, s.Client.Get(t.Context(), client.ObjectKey{Name: name}, config))
	return config
}

// holds returns a check that every webhook of the configuration has the bundle.
func (s *site) holds(t testing.TB, name string, bundle []byte) func() error {
	return func() error {
		for _, hook := range s.getValidating(t, name).Webhooks {
			if !bytes.Equal(hook.ClientConfig.CABundle, bundle) {
				return fmt.Errorf("webhook %s has the caBundle %q, want %q", hook.Name, hook.ClientConfig.CABundle, bundle)
			}
		}
		return nil
	}
}

// writesNothing fails if a replica writes to the resource in the next moments.
func writesNothing(t testing.TB, resource string, replicas ...*replica) {
	t.Helper()
	for _, r := range replicas {
		r.Tap.Reset()
	}
	time.Sleep(quiet)
	for _, r := range replicas {
		if writes := r.Tap.Requests(cluster.Request{Verb: cluster.Write, Resource: resource}); len(writes) > 0 {
			t.Fatalf("wrote %v", writes)
		}
	}
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func says(err error, text string) error {
	return expect(err != nil && strings.Contains(err.Error(), text), "got the error %v, want one that says %q", err, text)
}
