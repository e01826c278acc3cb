package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

const (
	// kubeletHeadStart lets the kubelet's own watch bring it the Secret first.
	// Else it would deliver the old one again, and then rest for its minute.
	kubeletHeadStart = 250 * time.Millisecond
	// kubeletPeriod is the longest that the kubelet takes by itself, with room to spare.
	kubeletPeriod = 2 * time.Minute

	annotationPrefix = "rotorca.io/"
)

// delivery annotates the pods that mount a Secret when it changes. Any change to
// a pod has the kubelet refresh its volumes.
//
// It lists one namespace's pods at that moment, and watches none. A follower
// queues the changes too, so that none is lost with a leader.
type delivery struct {
	*Injector
	queue queue[secrets.Ref]

	mu      sync.Mutex
	changed map[secrets.Ref]time.Time
}

func newDelivery(in *Injector) *delivery {
	byNamespace := func(ref secrets.Ref) string { return ref.Namespace }
	return &delivery{Injector: in, queue: newQueue(byNamespace), changed: map[secrets.Ref]time.Time{}}
}

func (d *delivery) run(ctx context.Context) {
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { d.queue.serve(ctx, d.handle) })
	for change := range d.rotator.Subscribe(ctx) {
		ref := d.installation.Secret(change.Namespace, change.Profile)
		d.mu.Lock()
		if delete(d.changed, ref); change.Revision != "" {
			d.changed[ref] = time.Now()
			d.queue.AddAfter(ref, kubeletHeadStart)
		}
		d.mu.Unlock()
	}
}

func (d *delivery) handle(ctx context.Context, ref secrets.Ref) error {
	if !d.awaitLeading(ctx) {
		return nil
	}
	d.mu.Lock()
	changed := d.changed[ref]
	d.mu.Unlock()
	if time.Since(changed) > kubeletPeriod {
		return nil
	}
	err := d.deliver(ctx, ref)
	d.report.failed(ref.String(), "DeliveryFailed", err)
	return err
}

func (d *delivery) deliver(ctx context.Context, ref secrets.Ref) error {
	secret, leaf, err := d.readSecret(ctx, ref)
	if secret == nil || time.Since(ca.IssuedAt(leaf)) > kubeletPeriod {
		return err // a replica that starts is told of every Secret, however old
	}
	key, revision := annotationPrefix+ref.Name, secret.Revision()
	patch, err := json.Marshal(metaPatch{Metadata: patchedMeta{Annotations: map[string]string{key: revision}}})
	if err != nil {
		return err
	}

	pods := d.clients.core.Pods(ref.Namespace)
	var behind []string
	_, err = listEach(ctx, pods.List, metav1.ListOptions{FieldSelector: livePods}, func(obj runtime.Object) {
		pod, ok := obj.(*corev1.Pod)
		if ok && pod.Spec.NodeName != "" && pod.Annotations[key] != revision && slices.Contains(mountedSecrets(&pod.Spec), ref.Name) &&
			pod.CreationTimestamp.Time.Before(heldSince(secret, leaf)) {
			behind = append(behind, pod.Name)
		}
	})
	if err != nil {
		return fmt.Errorf("list the pods that mount it: %w", err)
	}
	var failure error
	for _, name := range behind {
		patchCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		_, err := pods.Patch(patchCtx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		cancel()
		if err != nil && !apierrors.IsNotFound(err) && failure == nil {
			failure = fmt.Errorf("annotate pod %s: %w", name, err)
		}
		if errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			break // the rest would hang too, and keep a worker from other namespaces
		}
	}
	return failure
}

// A metaPatch is a merge patch of annotations.
type metaPatch struct {
	Metadata patchedMeta `json:"metadata"`
}

type patchedMeta struct {
	// ResourceVersion, if set, is a precondition.
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Annotations     map[string]string `json:"annotations"`
}
