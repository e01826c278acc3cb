//go:build e2e

// Package e2e runs the chart and the example operator in real pods. Run it with
// `make e2e`, which builds the images and loads them.
package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// A site is the cluster under test. Everything that the tests make there has a
// name that ends in one random suffix, so they cannot replace what is installed.
type site struct {
	kubernetes.Interface
	kubeconfig string
	domain     string
	suffix     string

	// system is the chart's namespace.
	system string
}

func connect(t *testing.T) *site {
	s := &site{kubeconfig: os.Getenv("E2E_KUBECONFIG"), domain: os.Getenv("E2E_CLUSTER_DOMAIN"), suffix: cluster.Unique("")}
	if s.kubeconfig == "" || s.domain == "" {
		t.Fatal("no cluster was named; run: make e2e E2E_KUBECONFIG=FILE")
	}
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	cluster.Must(t, err)
	config.QPS = -1
	s.Interface, err = kubernetes.NewForConfig(config)
	cluster.Must(t, err)
	s.system = s.namespace(t, "rotorca")
	return s
}

// run runs kubectl, helm or rotorca on the cluster. It also works in a cleanup.
func (s *site) run(t *testing.T, stdin, tool string, args ...string) string {
	t.Helper()
	out, err := s.try(t, stdin, tool, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", tool, strings.Join(args, " "), err, out)
	}
	return out
}

func (s *site) try(t *testing.T, stdin, tool string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*cluster.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, cluster.Tool(t, tool), append([]string{"--kubeconfig=" + s.kubeconfig}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// namespace creates a namespace at the restricted Pod Security level.
func (s *site) namespace(t *testing.T, prefix string) string {
	t.Helper()
	meta := metav1.ObjectMeta{Name: prefix + s.suffix, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}
	_, err := s.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	cluster.Must(t, err)
	t.Cleanup(func() {
		s.explainFailure(t, meta.Name)
		s.run(t, "", "kubectl", "delete", "namespace", meta.Name, "--wait=false")
	})
	return meta.Name
}

// explainFailure logs a namespace's pods, Events and logs if the test has failed.
func (s *site) explainFailure(t *testing.T, namespace string) {
	if !t.Failed() {
		return
	}
	for _, command := range []string{"get pods,events", "logs --all-containers --prefix --tail=15 --selector=!none"} {
		out, _ := s.try(t, "", "kubectl", append(strings.Fields(command), "--namespace", namespace)...)
		t.Logf("%s in %s:\n%s", command, namespace, out)
	}
}

// pods returns the pods of a namespace that are not being deleted.
func (s *site) pods(t *testing.T, namespace string) []corev1.Pod {
	t.Helper()
	list, err := s.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	var pods []corev1.Pod
	for _, pod := range list.Items {
		if pod.DeletionTimestamp == nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// helm installs or upgrades the chart, and waits for its pods.
func (s *site) helm(t *testing.T, values string) {
	t.Helper()
	set := "image.repository=localhost/rotorca,image.tag=dev,clusterDomain=" + s.domain
	// Other installations on the cluster keep their pods to themselves.
	set += `,podInjection.namespaceSelector.matchLabels.kubernetes\.io/metadata\.name=injected` + s.suffix
	s.run(t, values, "helm", "upgrade", "--install", "rotorca", filepath.Join(cluster.Root(t), "charts", "rotorca"),
		"--namespace", s.system, "--set", set, "--values=-")
	s.rollout(t, s.system, "rotorca")
}

func (s *site) rollout(t *testing.T, namespace, deployment string) {
	t.Helper()
	s.run(t, "", "kubectl", "rollout", "status", "deployment/"+deployment, "--namespace", namespace, fmt.Sprint("--timeout=", 2*cluster.Patience))
}
