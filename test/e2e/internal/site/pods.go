//go:build e2e

package site

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// PodTemplate is the example runner, as a user that is not the image's, with no
// service account token and no volume of its own.
func PodTemplate(app string, args ...string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app, "rotorca.io/inject": "runner"}},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(1234)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "main", Image: "localhost/example-runner:dev", Args: args,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}

// Pod returns a pod of [PodTemplate] that runs once, and succeeds only if it
// finds a credential.
func Pod(app string) *corev1.Pod {
	template := PodTemplate(app, "--check")
	template.Name, template.Spec.RestartPolicy = app, corev1.RestartPolicyNever
	return &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
}

// Pods returns the pods of a namespace that are not being deleted.
func (s *Site) Pods(t *testing.T, namespace string) []corev1.Pod {
	t.Helper()
	list, err := s.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// AwaitPod returns the name of one of the tenant's pods of the app that is in
// the phase, other than old.
func (s *Site) AwaitPod(t *testing.T, app string, phase corev1.PodPhase, old string) (name string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		for _, pod := range s.Pods(t, s.Tenant) {
			if name = pod.Name; name != old && pod.Labels["app"] == app && pod.Status.Phase == phase {
				return nil
			}
		}
		return fmt.Errorf("no new pod of %s is %s", app, phase)
	})
	return name
}
