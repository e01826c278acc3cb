package webhook

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rotorca/rotorca/secrets"
)

// A Kind is a kind of object that has a caBundle.
type Kind string

// The kinds of [Target].
const (
	ValidatingWebhookConfiguration Kind = "ValidatingWebhookConfiguration"
	MutatingWebhookConfiguration   Kind = "MutatingWebhookConfiguration"
	CustomResourceDefinition       Kind = "CustomResourceDefinition"
	APIService                     Kind = "APIService"
)

var targetResources = map[Kind]schema.GroupVersionResource{
	ValidatingWebhookConfiguration: {Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"},
	MutatingWebhookConfiguration:   {Group: "admissionregistration.k8s.io", Version: "v1", Resource: "mutatingwebhookconfigurations"},
	CustomResourceDefinition:       {Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
	APIService:                     {Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
}

// A Target is an object whose caBundle is kept current: that of every webhook in
// a configuration, of a CRD's conversion webhook, or of an APIService. It need
// not exist yet.
type Target struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Optional keeps the target out of [Injector.Check], for one that is somebody
	// else's or is created only once this program is ready.
	Optional bool `json:"optional,omitempty"`
}

// String returns the kind and the name.
func (t Target) String() string { return string(t.Kind) + " " + t.Name }

func (t Target) validate() error {
	if _, ok := targetResources[t.Kind]; !ok {
		return fmt.Errorf("kind %.70q is not %s, %s, %s or %s", t.Kind,
			ValidatingWebhookConfiguration, MutatingWebhookConfiguration, CustomResourceDefinition, APIService)
	}
	if problems := validation.IsDNS1123Subdomain(t.Name); len(problems) > 0 {
		return fmt.Errorf("%s name %.70q: %s", t.Kind, t.Name, strings.Join(problems, "; "))
	}
	return nil
}

const managerPrefix = "rotorca:"

// fieldManager is how an installation signs a caBundle, and how others know it.
func fieldManager(installation secrets.Installation) string {
	const longest = 128 // that the API server takes
	name := managerPrefix + installation.String()
	if len(name) > longest {
		name = fmt.Sprintf("%.111s-%.8x", name, sha256.Sum256([]byte(name)))
	}
	return name
}

// A snapshot is all that is kept of a target, which can be a CRD of a megabyte.
type snapshot struct {
	exists  bool
	version string
	seenAt  time.Time
	slots   []slot
	// managers are the field managers of the installations that wrote its caBundles.
	managers []string
}

// A slot is one place for a caBundle.
type slot struct {
	path   string // a JSON pointer
	bundle []byte
}

func takeSnapshot(kind Kind, obj *unstructured.Unstructured) *snapshot {
	s := &snapshot{exists: true, version: obj.GetResourceVersion(), seenAt: time.Now()}
	add := func(parent any, pointer string, fields ...string) {
		object, _ := parent.(map[string]any)
		found, _, _ := unstructured.NestedFieldNoCopy(object, fields...)
		if holder, ok := found.(map[string]any); ok {
			encoded, _ := holder["caBundle"].(string)
			bundle, _ := base64.StdEncoding.DecodeString(encoded) // the API server has checked it
			s.slots = append(s.slots, slot{pointer + "/" + strings.Join(fields, "/") + "/caBundle", bundle})
		}
	}
	switch kind {
	case CustomResourceDefinition:
		add(obj.Object, "", "spec", "conversion", "webhook", "clientConfig")
	case APIService:
		add(obj.Object, "", "spec")
	default:
		webhooks, _ := obj.Object["webhooks"].([]any)
		for i, webhook := range webhooks {
			add(webhook, fmt.Sprintf("/webhooks/%d", i), "clientConfig")
		}
	}
	for _, entry := range obj.GetManagedFields() {
		if !strings.HasPrefix(entry.Manager, managerPrefix) || entry.FieldsV1 == nil {
			continue
		}
		if fields, _ := entry.FieldsV1.MarshalJSON(); bytes.Contains(fields, []byte(`"f:caBundle"`)) {
			s.managers = append(s.managers, entry.Manager)
		}
	}
	return s
}

// patch returns a JSON patch that fills every slot, unless the object has changed.
//
// A server-side apply would also claim each webhook's name, and then the
// manifest's owner could no longer remove a webhook from the list.
func (s *snapshot) patch(bundle []byte) ([]byte, error) {
	operations := []jsonpatch.Operation{jsonpatch.NewOperation("replace", "/metadata/resourceVersion", s.version)}
	for _, slot := range s.slots {
		operations = append(operations, jsonpatch.NewOperation("add", slot.path, bundle))
	}
	return json.Marshal(operations)
}
