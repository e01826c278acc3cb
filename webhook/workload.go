package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rotorca/rotorca/secrets"
)

const (
	// loadedAnnotation, on a workload, is a JSON object that gives [loaded] by the
	// name of each Secret. It is written in the same patch as a restart, so a new
	// leader never repeats one.
	loadedAnnotation = annotationPrefix + "loaded"
	// restartedAnnotation, on its pod template, is what rolls it.
	restartedAnnotation = annotationPrefix + "restarted-at"
)

var workloadKinds = []string{"Deployment", "StatefulSet", "DaemonSet"}

func workloadResource(kind string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: strings.ToLower(kind) + "s"}
}

type workloadRef struct{ kind, namespace, name string }

func (r workloadRef) String() string { return r.kind + " " + r.namespace + "/" + r.name }

// A workload is what the three kinds have in common.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Selector       *metav1.LabelSelector  `json:"selector"`
		Template       corev1.PodTemplateSpec `json:"template"`
		Paused         bool                   `json:"paused"`
		UpdateStrategy struct {
			Type string `json:"type"`
		} `json:"updateStrategy"`
	} `json:"spec"`
}

func optedIn(meta *metav1.ObjectMeta) bool {
	return meta.Annotations[RestartAnnotation] == "true" && meta.DeletionTimestamp == nil
}

func (c *clients) getWorkload(ctx context.Context, ref workloadRef) (*workload, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	obj, err := c.workloads.Resource(workloadResource(ref.kind)).Namespace(ref.namespace).Get(ctx, ref.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	w := &workload{}
	return w, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, w)
}

// profiles returns those whose Secret the pods get: by injection, in a volume, or
// in their environment.
func (w *workload) profiles(state *secrets.State) []secrets.Profile {
	pod := &w.Spec.Template.Spec
	names := mountedSecrets(pod)
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, env := range container.Env {
			if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
				names = append(names, env.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				names = append(names, from.SecretRef.Name)
			}
		}
	}
	if label, ok := w.Spec.Template.Labels[InjectLabel]; ok {
		if profile, err := state.Profile(label); err == nil {
			names = append(names, state.Installation.Secret(w.Namespace, profile.Name).Name)
		}
	}
	return slices.DeleteFunc(slices.Clone(state.Profiles), func(p secrets.Profile) bool {
		return !slices.Contains(names, state.Installation.Secret(w.Namespace, p.Name).Name)
	})
}

// record returns what loadedAnnotation says. One that is damaged says nothing.
func (w *workload) record() map[string]loaded {
	var record map[string]loaded
	if json.Unmarshal([]byte(w.Annotations[loadedAnnotation]), &record) != nil {
		return nil
	}
	return record
}

// rollsItself reports whether a change of template replaces the pods.
func (w *workload) rollsItself() bool {
	return !w.Spec.Paused && w.Spec.UpdateStrategy.Type != "OnDelete"
}

// oldestPod returns when the oldest pod that is staying was created, or the zero
// time if there is none. Those from before the last restart are on their way out.
func (c *clients) oldestPod(ctx context.Context, w *workload) (created time.Time, err error) {
	selector, err := metav1.LabelSelectorAsSelector(w.Spec.Selector)
	if err != nil {
		return time.Time{}, err
	}
	pods := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(w.Namespace)
	_, err = listEach(ctx, pods.List, metav1.ListOptions{LabelSelector: selector.String(), FieldSelector: livePods}, func(obj runtime.Object) {
		pod, ok := obj.(*metav1.PartialObjectMetadata)
		if ok && pod.DeletionTimestamp == nil && (created.IsZero() || pod.CreationTimestamp.Time.Before(created)) {
			created = pod.CreationTimestamp.Time
		}
	})
	if err != nil {
		return time.Time{}, fmt.Errorf("list its pods: %w", err)
	}
	if restarted, _ := time.Parse(time.RFC3339, w.Spec.Template.Annotations[restartedAnnotation]); !created.IsZero() && restarted.After(created) {
		created = restarted
	}
	return created, nil
}

// patchWorkload stores the record, unless the workload has changed since it was
// read. It also rolls the pods, unless restartedAt is zero.
func (c *clients) patchWorkload(ctx context.Context, ref workloadRef, w *workload, record map[string]loaded, restartedAt time.Time) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	patch := struct {
		metaPatch
		Spec map[string]metaPatch `json:"spec,omitempty"`
	}{metaPatch: metaPatch{patchedMeta{ResourceVersion: w.ResourceVersion, Annotations: map[string]string{loadedAnnotation: string(text)}}}}
	if !restartedAt.IsZero() {
		stamp := map[string]string{restartedAnnotation: restartedAt.UTC().Format(time.RFC3339)}
		patch.Spec = map[string]metaPatch{"template": {patchedMeta{Annotations: stamp}}}
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = c.workloads.Resource(workloadResource(ref.kind)).Namespace(ref.namespace).Patch(ctx, ref.name, types.MergePatchType, data, metav1.PatchOptions{})
	return err
}
