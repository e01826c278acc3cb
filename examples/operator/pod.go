package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/examples/operator/greeting"
)

// runnerPod passes the restricted Pod Security level and has no API token.
// Nothing in it changes when the certificate or the CA does.
func (r *reconciler) runnerPod(order *corev1.ConfigMap, res api.Result) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: order.Namespace,
			Name:      "runner-" + string(order.UID), // a name that fits, and that no other pod has
			Labels:    map[string]string{operatorLabel: r.name},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "ConfigMap", Name: order.Name, UID: order.UID, Controller: new(true)},
			},
		},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				RunAsUser:      new(int64(65532)),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{res.Volume("tls")},
			Containers: []corev1.Container{{
				Name:         "runner",
				Image:        r.image,
				VolumeMounts: []corev1.VolumeMount{res.VolumeMount("tls")},
				Ports: []corev1.ContainerPort{
					{Name: "grpc", ContainerPort: greeting.Port},
					{Name: "metrics", ContainerPort: greeting.MetricsPort},
				},
				ReadinessProbe: &corev1.Probe{
					ProbeHandler:   corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/metrics", Port: intstr.FromString("metrics")}},
					PeriodSeconds:  2,
					TimeoutSeconds: 5,
				},
				Resources: corev1.ResourceRequirements{
					Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m")},
					Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")},
				},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
