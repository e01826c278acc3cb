//go:build e2e

// Package workloads has a real kubelet run injected pods. Run it with
// `make e2e`, which builds the images and loads them.
package workloads

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// A site is one release of the chart, and the one tenant whose pods it injects.
type site struct {
	kubernetes.Interface
	store        secrets.Store
	kubeconfig   string
	installation secrets.Installation
	tenant       string
}

// install returns once the API server can call the release's webhook.
func install(t *testing.T, values string) *site {
	s := &site{kubeconfig: os.Getenv("E2E_KUBECONFIG")}
	if s.kubeconfig == "" {
		t.Fatal("no cluster was named; run: make e2e E2E_KUBECONFIG=FILE")
	}
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	cluster.Must(t, err)
	config.QPS = -1
	s.Interface, err = kubernetes.NewForConfig(config)
	cluster.Must(t, err)
	s.store, err = secrets.NewKube(config)
	cluster.Must(t, err)
	s.installation, s.tenant = secrets.Installation{Name: "rotorca", Namespace: s.namespace(t, "rotorca")}, s.namespace(t, "team")

	system := "--namespace=" + s.installation.Namespace
	t.Cleanup(func() { s.run(t, "", "helm", "uninstall", "rotorca", system, "--ignore-not-found") })
	t.Cleanup(func() {
		for _, namespace := range []string{s.installation.Namespace, s.tenant} {
			if t.Failed() {
				t.Log(s.run(t, "", "kubectl", "get", "pods,events", "--namespace", namespace))
			}
		}
	})
	s.run(t, fmt.Sprintf(`
image: {repository: localhost/rotorca, tag: dev}
replicas: 1
profiles: [{name: runner, namespaces: [%[1]s]}]
podInjection: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}}
%[2]s`, s.tenant, values), "helm", "install", "rotorca", filepath.Join(cluster.Root(t), "charts", "rotorca"), system, "--values=-")

	probe := &corev1.Pod{ObjectMeta: podTemplate("probe").ObjectMeta, Spec: podTemplate("probe").Spec}
	probe.Name = "probe"
	cluster.Eventually(t, func() error {
		_, err := s.CoreV1().Pods(s.tenant).Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	return s
}

// namespace creates a namespace at the restricted Pod Security level.
func (s *site) namespace(t *testing.T, prefix string) string {
	t.Helper()
	meta := metav1.ObjectMeta{Name: cluster.Unique(prefix), Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}
	_, err := s.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	cluster.Must(t, err)
	t.Cleanup(func() {
		cluster.Must(t, s.CoreV1().Namespaces().Delete(context.Background(), meta.Name, metav1.DeleteOptions{}))
	})
	return meta.Name
}

// run runs kubectl or helm on the cluster. It also works in a cleanup.
func (s *site) run(t *testing.T, stdin, tool string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, cluster.Tool(t, tool), append(args, "--kubeconfig", s.kubeconfig)...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func (s *site) rotate(t *testing.T, rotation ca.Rotation) {
	t.Helper()
	_, err := s.installation.RequestRotation(t.Context(), s.store, rotation, time.Now())
	cluster.Must(t, err)
}

// podTemplate is the example runner, as a user that is not the image's, with no
// service account token and no volume of its own.
func podTemplate(app string, args ...string) corev1.PodTemplateSpec {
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
