package chart

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/manual"
)

func TestTheManualsExemptionGetsPastALabellingWebhook(t *testing.T) {
	t.Parallel()
	r := installOn(t, cluster.Start(t), everything(t)) // the webhook would upset others
	rotorca := clientFor(t, as(r.Cluster, r.name, r.name))
	target := find[unstructured.Unstructured](t, parse(t, readFile(t, "testdata", "targets.yaml")), "CustomResourceDefinition", "widgets.example.org")
	r.Create(t, target)
	inject := func() error {
		patch := fmt.Appendf(nil, `[{"op": "add", "path": "/spec/conversion/webhook/clientConfig/caBundle", "value": %q}]`, base64.StdEncoding.EncodeToString(r.Config().CAData))
		return rotorca.Patch(t.Context(), target, client.RawPatch(types.JSONPatchType, patch), client.DryRunAll)
	}

	labeller := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Patched("", jsonpatch.NewOperation("add", "/metadata/labels", map[string]string{"team": "a"}))
	})})
	t.Cleanup(labeller.Close)
	hook := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "labeller"}, Webhooks: []admissionv1.MutatingWebhook{{
		Name:                    "labeller.example.org",
		AdmissionReviewVersions: []string{"v1"},
		SideEffects:             new(admissionv1.SideEffectClassNone),
		ClientConfig: admissionv1.WebhookClientConfig{
			URL:      &labeller.URL,
			CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: labeller.Certificate().Raw}),
		},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"customresourcedefinitions"}},
		}},
	}}}
	r.Create(t, hook)
	denied(t, "a patch that is labelled on its way", inject)

	exemption := strings.NewReplacer("rotorca-system:rotorca", r.name+":"+r.name).Replace(manual.Block(t, "install.md", "Rights", "yaml"))
	cluster.Must(t, yaml.Unmarshal([]byte(exemption), &hook.Webhooks[0]))
	cluster.Must(t, r.Client.Update(t.Context(), hook))
	cluster.Eventually(t, inject)
}
