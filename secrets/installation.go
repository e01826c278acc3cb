package secrets

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	managedByValue = "rotorca"

	ownerAnnotation    = "rotorca.io/owner"
	releasedAnnotation = "rotorca.io/released"
	changedAnnotation  = "rotorca.io/changed"

	caSuffix    = "ca"
	trustSuffix = "trust"
)

// An Installation is one CA, with all the replicas that serve it.
type Installation struct {
	// Name starts the name of each of its objects.
	Name string
	// Namespace holds its CA Secret.
	Namespace string
}

// String returns "namespace/name", which is also the owner mark on its objects.
func (i Installation) String() string { return i.Namespace + "/" + i.Name }

// Validate reports a name or namespace that Kubernetes would not accept.
func (i Installation) Validate() error {
	if err := validateLabel("installation name", i.Name); err != nil {
		return err
	}
	return validateLabel("installation namespace", i.Namespace)
}

// CASecret names the Secret that holds the state and the key.
func (i Installation) CASecret() Ref { return i.Secret(i.Namespace, caSuffix) }

// TrustConfigMap names the public mirror of the CA Secret.
func (i Installation) TrustConfigMap() Ref {
	return Ref{KindConfigMap, i.Namespace, i.Name + "-" + trustSuffix}
}

// Secret names a profile's Secret in a namespace.
func (i Installation) Secret(namespace, profile string) Ref {
	return Ref{KindSecret, namespace, i.Name + "-" + profile}
}

// Owns reports whether obj has the installation's owner mark.
func (i Installation) Owns(obj *Object) bool { return obj.Annotations[ownerAnnotation] == i.String() }

// Object returns an object of the installation's that holds data, to be stored
// in the place of old, which may be nil. Old's version and other people's
// metadata are kept.
func (i Installation) Object(ref Ref, data map[string][]byte, old *Object) *Object {
	obj := &Object{Kind: ref.Kind, Data: data}
	if ref.Kind == KindSecret {
		obj.Type = corev1.SecretTypeOpaque
	}
	if old != nil {
		old.DeepCopyInto(&obj.ObjectMeta)
	}
	obj.Namespace, obj.Name = ref.Namespace, ref.Name
	metav1.SetMetaDataLabel(&obj.ObjectMeta, managedByLabel, managedByValue)
	metav1.SetMetaDataAnnotation(&obj.ObjectMeta, ownerAnnotation, i.String())
	delete(obj.Annotations, releasedAnnotation)
	return obj
}

// Released reports whether the Secret is being deleted on purpose, and so must
// not be repaired.
func (o *Object) Released() bool { return o.Annotations[releasedAnnotation] == "true" }

// AsReleased returns a copy of the object with the mark that Released reads.
func (o *Object) AsReleased() *Object {
	marked := *o
	o.DeepCopyInto(&marked.ObjectMeta)
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, releasedAnnotation, "true")
	return &marked
}

// ChangedAt returns when the trust ConfigMap took a routine change, which the
// tenants' Secrets may still be catching up with. It is zero if there has been
// none, or if the latest was the end of a distrust.
func (o *Object) ChangedAt() time.Time {
	at, _ := time.Parse(time.RFC3339Nano, o.Annotations[changedAnnotation]) // zero if it is not a time
	return at
}

// SetChangedAt sets what ChangedAt returns.
func (o *Object) SetChangedAt(at time.Time) {
	if at.IsZero() {
		delete(o.Annotations, changedAnnotation)
		return
	}
	metav1.SetMetaDataAnnotation(&o.ObjectMeta, changedAnnotation, at.UTC().Format(time.RFC3339Nano))
}

func validateLabel(what, value string) error {
	if problems := validation.IsDNS1123Label(value); len(problems) > 0 {
		return fmt.Errorf("%s %.70q: %s", what, value, strings.Join(problems, "; "))
	}
	return nil
}
