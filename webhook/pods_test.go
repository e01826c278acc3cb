package webhook

import (
	"context"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

// A configuration may send more than the documented one does. The rotator here
// never runs, so whatever gets as far as asking it is refused.
func TestOnlyANewLabelledPodIsActedOn(t *testing.T) {
	store, err := secrets.NewDir(t.TempDir())
	must(t, err)
	rot, err := rotator.New(store, rotator.Config{})
	must(t, err)
	in, err := New(nil, rot, Config{})
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	for name, c := range map[string]struct {
		change func(*admission.Request)
		want   podResult
	}{
		"a new labelled pod": {func(*admission.Request) {}, podError},
		"no label":           {func(r *admission.Request) { r.Object.Raw = []byte(`{}`) }, podUnchanged},
		"an update":          {func(r *admission.Request) { r.Operation = admissionv1.Update }, podUnchanged},
		"a subresource":      {func(r *admission.Request) { r.SubResource = "binding" }, podUnchanged},
		"another resource":   {func(r *admission.Request) { r.Resource.Resource = "services" }, podUnchanged},
		"another group":      {func(r *admission.Request) { r.Resource.Group = "example.com" }, podUnchanged},
	} {
		var req admission.Request
		req.Operation, req.Namespace, req.Resource.Resource = admissionv1.Create, "team", "pods"
		req.Object.Raw = []byte(`{"metadata":{"labels":{"rotorca.io/inject":"runner"}}}`)
		c.change(&req)
		if response, got := in.admit(ctx, req); got != c.want || response.Allowed != (got == podUnchanged) || len(response.Patches) > 0 {
			t.Errorf("%s: %s with %+v, want %s", name, got, response, c.want)
		}
	}
}
