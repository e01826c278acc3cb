package webhook_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/yaml"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/webhook"
)

const validatingResource = "validatingwebhookconfigurations"

var patchOfBundle = cluster.Request{Verb: "patch", Resource: validatingResource}

func TestWebhookAnswersTheMomentItIsReady(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	target := s.target(t, webhook.ValidatingWebhookConfiguration, s.Name)
	r := s.newReplica(t, webhook.Config{Webhook: localhost(), CABundles: []webhook.Target{target}})
	allow := r.Tap.Refuse(patchOfBundle, apierrors.NewInternalError(errors.New("etcd is full")))
	cluster.Must(t, says(r.ready(), "not loaded"))

	r.Run(t)
	cluster.Eventually(t, func() error { return says(r.ready(), "does not exist yet") })
	s.Create(t, validating(s.Name, r.address))
	cluster.Eventually(t, func() error { return says(r.ready(), "etcd is full") })
	cluster.Eventually(t, func() error { return says(s.probe(t.Context(), s.Name), "x509") })
	s.awaitEvent(t, "CABundleFailed", "etcd is full")

	allow()
	for deadline := time.Now().Add(cluster.Patience); r.ready() != nil; time.Sleep(time.Millisecond) {
		cluster.Must(t, expect(time.Now().Before(deadline), "not ready: %v", r.ready()))
	}
	cluster.Must(t, s.probe(t.Context(), s.Name))
	if got := r.admitted.Load(); got != 1 {
		t.Errorf("the webhook got %d requests, want 1", got)
	}
}

func TestNotReadyWhileTheServerPresentsAnotherCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	other := httptest.NewTLSServer(nil)
	other.Close()
	r := cluster.NewReplica(t, s.account.Config(t), rotator.Config{Name: s.Name, Namespace: s.home()}, func(o *manager.Options) {
		o.WebhookServer = ctrlwebhook.NewServer(ctrlwebhook.Options{
			Host: "127.0.0.1", Port: portOf(t, cluster.FreeAddress(t)),
			TLSOpts: []func(*tls.Config){func(c *tls.Config) {
				c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &other.TLS.Certificates[0], nil }
			}},
		})
	})
	injector, err := webhook.AddToManager(r.Manager, r.Rotator, webhook.Config{Webhook: localhost(), Registerer: r.Metrics})
	cluster.Must(t, err)
	r.Run(t)
	cluster.Eventually(t, func() error { return says(injector.Check(nil), "presents another certificate") })
}

func TestRotationFailsNoAdmissionRequest(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	targets := []webhook.Target{s.target(t, webhook.ValidatingWebhookConfiguration, s.Name)}
	leader := s.newReplica(t, webhook.Config{Webhook: localhost(), CABundles: targets}, s.elect())
	laggard := s.newReplica(t, webhook.Config{Webhook: localhost(), CABundles: targets}, s.elect())
	s.Create(t, validating(s.Name, balance(t, leader.address, laggard.address)))
	leader.Run(t)
	cluster.Receive(t, leader.Manager.Elected())
	laggard.Run(t)
	cluster.Eventually(t, func() error { return errors.Join(leader.ready(), laggard.ready()) })
	first := s.state(t)

	ctx, stop := context.WithTimeout(t.Context(), 3*cluster.Patience)
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
			if err := errors.Join(s.probe(t.Context(), s.Name), leader.ready(), laggard.ready()); err != nil {
				t.Errorf("during the rotation: %v", err)
			}
		}
	})
	bothAnswer := func() {
		t.Helper()
		a, b := leader.admitted.Load(), laggard.admitted.Load()
		cluster.Eventually(t, func() error {
			return expect(leader.admitted.Load() > a+5 && laggard.admitted.Load() > b+5, "a replica gets no requests")
		})
	}

	// The laggard hears nothing of the CA, and the leader cannot write the caBundle.
	catchUp := freeze(laggard)
	allow := leader.Tap.Refuse(patchOfBundle, apierrors.NewInternalError(errors.New("etcd is full")))
	second := s.rotate(t, ca.Rotate)
	s.awaitEvent(t, "CABundleFailed", "etcd is full")
	bothAnswer()
	cluster.Must(t, s.holds(t, s.Name, first.Bundle())())
	leader.awaitMetric(t, 0, "rotorca_injection_current", "kind=ValidatingWebhookConfiguration", "name="+s.Name)
	for r, want := range map[*replica]*x509.Certificate{leader: second.Authority.Signing().Root, laggard: first.Authority.Signing().Root} {
		if err := handshake(t, r.address, first.Bundle()).CheckSignatureFrom(want); err != nil {
			t.Errorf("a replica does not serve under %s: %v", want.Subject, err)
		}
	}

	allow()
	cluster.Eventually(t, s.holds(t, s.Name, second.Bundle()))
	bothAnswer()
	catchUp()
	cluster.Eventually(t, s.holds(t, s.Name, s.rotate(t, ca.Rotate).Bundle()))
	bothAnswer()
	leader.awaitMetric(t, 1, "rotorca_injection_current")
}

// freeze keeps a replica from learning of any change to the CA.
func freeze(r *replica) (thaw func()) {
	var releases []func()
	for _, resource := range []string{"secrets", "configmaps"} {
		releases = append(releases, r.Tap.Hold(cluster.Request{Verb: "get", Resource: resource}))
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// handshake returns the leaf of a server that verifies as localhost under bundle.
func handshake(t *testing.T, address string, bundle []byte) *x509.Certificate {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	var conn *tls.Conn
	cluster.Eventually(t, func() (err error) {
		conn, err = tls.Dial("tcp", address, &tls.Config{RootCAs: roots, ServerName: "localhost"})
		return err
	})
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0]
}

func TestMetricsAndContentServersFollowRotation(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	metrics, content := webhook.NewCertificate("metrics", "localhost"), webhook.NewCertificate("content", "LocalHost.")
	addresses := map[string]string{"metrics": cluster.FreeAddress(t)}
	r := s.newReplica(t, webhook.Config{Certificates: []*webhook.Certificate{metrics, content}}, func(o *manager.Options) {
		o.Metrics = metricsserver.Options{BindAddress: addresses["metrics"], SecureServing: true, TLSOpts: metrics.TLSOpts()}
	})
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{GetCertificate: content.GetCertificate}
	server.StartTLS()
	defer server.Close()
	addresses["content"] = server.Listener.Addr().String()
	r.Run(t)

	first := s.state(t)
	for _, address := range addresses {
		handshake(t, address, first.Bundle())
	}
	second := s.rotate(t, ca.RotateAndDistrustNow)
	for name, address := range addresses {
		leaf := handshake(t, address, second.Bundle())
		r.awaitMetric(t, float64(leaf.NotAfter.Unix()), "rotorca_serving_certificate_expiration_timestamp_seconds",
			"server="+name, "installation="+s.String())
	}
}

func parse(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	cluster.Must(t, yaml.Unmarshal([]byte(manifest), obj))
	return obj
}

func TestConversionWebhookIsServedBeforeCachesSync(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := s.Name + ".example.com"
	target := s.target(t, webhook.CustomResourceDefinition, "widgets."+group)
	s.account.Grant(t, "", cluster.Rule("list,watch", "widgets."+group))
	r := s.newReplica(t, webhook.Config{Webhook: localhost(), CABundles: []webhook.Target{target}}, s.elect())
	r.Manager.GetWebhookServer().Register("/convert", http.HandlerFunc(convert))
	crd := parse(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: `+target.Name+`}
spec:
  group: `+group+`
  names: {kind: Widget, plural: widgets}
  scope: Cluster
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}`)
	s.Create(t, crd)
	widget := func(version string) *unstructured.Unstructured {
		return parse(t, "{apiVersion: "+group+"/"+version+", kind: Widget, metadata: {name: stored}}")
	}
	cluster.Eventually(t, func() error { return s.Client.Create(t.Context(), widget("v1")) })
	s.merge(t, crd, `{"spec":{"conversion":{"strategy":"Webhook","webhook":
		{"conversionReviewVersions":["v1"],"clientConfig":{"url":"`+*urlOf(r.address, "/convert")+`"}}}}}`)
	key := client.ObjectKey{Name: "stored"}
	cluster.Eventually(t, func() error { return says(s.Client.Get(t.Context(), key, widget("v2")), "conversion webhook") })

	// This cache cannot sync, nor the election begin, until conversion works.
	cluster.Eventually(t, func() error {
		_, err := r.Manager.GetCache().GetInformer(t.Context(), widget("v2"), cache.BlockUntilSynced(false))
		return err
	})
	r.Run(t)
	cluster.Receive(t, r.Manager.Elected())
	cluster.Must(t, r.Manager.GetCache().Get(t.Context(), key, widget("v2")))

	want := base64.StdEncoding.EncodeToString(s.rotate(t, ca.RotateAndDistrustNow).Bundle())
	cluster.Eventually(t, func() error {
		cluster.Must(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(crd), crd))
		got, _, _ := unstructured.NestedString(crd.Object, "spec", "conversion", "webhook", "clientConfig", "caBundle")
		return errors.Join(expect(got == want, "the CRD has another caBundle"), r.ready(), s.Client.Get(t.Context(), key, widget("v2")))
	})
}

func convert(w http.ResponseWriter, req *http.Request) {
	var review extensionsv1.ConversionReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &extensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	for _, raw := range review.Request.Objects {
		obj := &unstructured.Unstructured{}
		if err := obj.UnmarshalJSON(raw.Raw); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		obj.SetAPIVersion(review.Request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: obj})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func TestAggregatedAPIIsReachedThroughItsAPIService(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := s.Name + ".example.com"
	target := s.target(t, webhook.APIService, "v1."+group)
	cert := webhook.NewCertificate("webhook", "api."+s.home()+".svc")
	r := s.newReplica(t, webhook.Config{Webhook: cert, CABundles: []webhook.Target{target}})
	r.Manager.GetWebhookServer().Register("/apis/"+group+"/", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(metav1.APIResourceList{GroupVersion: group + "/v1"})
	}))
	r.Run(t)

	service := parse(t, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: `+target.Name+`}
spec: {group: `+group+`, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: `+s.home()+`, name: api}}`)
	cluster.Must(t, unstructured.SetNestedField(service.Object, int64(portOf(t, r.address)), "spec", "service", "port"))
	s.Create(t, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.home(), Name: "api"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}, service)
	defer func() { cluster.Must(t, s.Client.Delete(t.Context(), service)) }() // or discovery fails for other tests
	cluster.Eventually(t, func() error {
		return errors.Join(r.ready(), s.Clientset.Discovery().RESTClient().Get().AbsPath("/apis", group, "v1", "things").Do(t.Context()).Error())
	})
}
