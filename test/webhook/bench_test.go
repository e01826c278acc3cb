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
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/figures"
)

// admissionRequests returns the replica's requests, but for those that it makes
// on a timer: the Lease, the check of the CA, and resuming a watch.
func (s *site) admissionRequests(r *replica) []cluster.Request {
	return slices.DeleteFunc(r.Tap.Requests(cluster.Request{}), func(req cluster.Request) bool {
		return req.Verb == "watch" || req.Namespace == s.home() && (req.Resource == "leases" || req.Resource == "events" || req.Verb == "get")
	})
}

// BenchmarkAdmit compares admitting a pod whose Secret exists with a webhook on
// the same server that does nothing. It times its own work, so run it with
// -benchtime 1x. The two alternate for five rounds, and each figure is the median.
//
// The target for inject/nothing, the ratio of their times, is at most 2, and for
// api-requests it is none. "direct" calls the webhooks over TLS, and "apiserver"
// creates pods, which adds the cost of applying the patch.
func BenchmarkAdmit(b *testing.B) {
	const rounds, directCalls, podsCreated = 5, 4000, 150 // of each webhook, in each round
	s := newSite(b)
	r := s.startInjection(b)
	var idleCalls atomic.Int64
	r.Manager.GetWebhookServer().Register("/nothing", &admission.Webhook{
		Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
			idleCalls.Add(1)
			return admission.Allowed("")
		}),
	})
	pod := jobPod(s.injected(b), "runner")
	s.Create(b, pod.DeepCopy())

	compare := func(b *testing.B, calls int, inject, nothing func()) {
		microseconds := func(calls int, admit func()) float64 {
			began := time.Now()
			for range calls {
				admit()
			}
			return time.Since(began).Seconds() * 1e6 / float64(calls)
		}
		microseconds(calls/10, inject)
		microseconds(calls/10, nothing)

		r.Tap.Reset()
		f := figures.Rounds{}
		for range rounds {
			ours, floor := microseconds(calls, inject), microseconds(calls, nothing)
			f.Add("inject/nothing", ours/floor)
			f.Add("inject-µs", ours)
			f.Add("nothing-µs", floor)
		}
		f.Report(b)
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
		compare(b, directCalls, post("/inject", `"patchType":"JSONPatch"`), post("/nothing", `"allowed":true`))
	})

	b.Run("apiserver", func(b *testing.B) {
		idle := s.mutating(r.address)
		idle.Name += "-nothing"
		idle.Webhooks[0].ClientConfig.URL, idle.Webhooks[0].ClientConfig.CABundle = urlOf(r.address, "/nothing"), s.state(b).Bundle()
		idle.Webhooks[0].NamespaceSelector.MatchLabels["injector"] = idle.Name
		s.Create(b, idle)
		control := jobPod(s.tenant(b, "injector="+idle.Name, "pod-security.kubernetes.io/enforce=restricted"), "runner")
		create := func(obj client.Object) func() {
			return func() { s.Create(b, obj.DeepCopyObject().(client.Object)) }
		}
		before := idleCalls.Load()
		cluster.Eventually(b, func() error {
			create(control)()
			return expect(idleCalls.Load() > before, "the API server does not call the webhook that does nothing")
		})
		compare(b, podsCreated, create(pod), create(control))
	})
}
