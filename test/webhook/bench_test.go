package webhook_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// admissionRequests returns the replica's requests, but for those that it makes
// on a timer: the Lease, the check of the CA, and resuming a watch.
func (s *site) admissionRequests(r *replica) []cluster.Request {
	return slices.DeleteFunc(r.Tap.Requests(cluster.Request{}), func(req cluster.Request) bool {
		return req.Verb == "watch" || req.Namespace == s.home() && (req.Resource == "leases" || req.Resource == "events" || req.Verb == "get")
	})
}

// BenchmarkAdmit compares admitting a pod whose Secret exists with a webhook on
// the same server that does nothing. The targets are a ratio of at most 2, and
// no API request. "direct" calls the webhooks over TLS, and "apiserver" creates
// pods, which adds the cost of applying the patch.
func BenchmarkAdmit(b *testing.B) {
	s := newSite(b)
	r := s.startInjection(b)
	r.Manager.GetWebhookServer().Register("/nothing", &admission.Webhook{
		Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Allowed("") }),
	})
	pod := jobPod(s.injected(b), "runner")
	s.Create(b, pod.DeepCopy())

	compare := func(b *testing.B, inject, nothing func()) {
		inject()
		nothing()
		r.Tap.Reset()
		var spent [2]time.Duration
		for b.Loop() { // in turns, so that noise falls on both alike
			for i, admit := range []func(){inject, nothing} {
				began := time.Now()
				admit()
				spent[i] += time.Since(began)
			}
		}
		b.ReportMetric(float64(spent[0].Nanoseconds())/float64(b.N), "ns/op")
		b.ReportMetric(float64(spent[0])/float64(spent[1]), "x-nothing")
		b.ReportMetric(float64(len(s.admissionRequests(r))), "api-requests")
	}

	b.Run("direct", func(b *testing.B) {
		review, err := json.Marshal(admissionv1.AdmissionReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
			Request: &admissionv1.AdmissionRequest{
				UID: "1", Namespace: pod.Namespace, Operation: admissionv1.Create,
				Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, Object: runtime.RawExtension{Object: pod},
			},
		})
		cluster.Must(b, err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(s.state(b).Bundle())
		caller := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
		defer caller.CloseIdleConnections()
		post := func(path, want string) func() {
			return func() {
				resp, err := caller.Post(*urlOf(r.address, path), "application/json", bytes.NewReader(review))
				cluster.Must(b, err)
				defer resp.Body.Close()
				if body, err := io.ReadAll(resp.Body); err != nil || !bytes.Contains(body, []byte(want)) {
					b.Fatalf("%s answered %s (%v)", path, body, err)
				}
			}
		}
		compare(b, post("/inject", `"patchType":"JSONPatch"`), post("/nothing", `"allowed":true`))
	})

	b.Run("apiserver", func(b *testing.B) {
		idle := s.mutating(r.address)
		idle.Name += "-nothing"
		idle.Webhooks[0].ClientConfig.URL, idle.Webhooks[0].ClientConfig.CABundle = urlOf(r.address, "/nothing"), s.state(b).Bundle()
		idle.Webhooks[0].NamespaceSelector.MatchLabels["injector"] = idle.Name
		s.Create(b, idle)
		control := jobPod(s.tenant(b, "injector="+idle.Name, "pod-security.kubernetes.io/enforce=restricted"), "runner")
		time.Sleep(quiet) // for the API server to take up the configuration
		create := func(obj client.Object) func() {
			return func() { s.Create(b, obj.DeepCopyObject().(client.Object)) }
		}
		compare(b, create(pod), create(control))
	})
}
