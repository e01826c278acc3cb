// Package chart tests charts/rotorca with helm, promtool and a real API server.
package chart

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

const image = "--set=image.repository=R,image.tag=T"

func chartDir(t *testing.T) string { return filepath.Join(cluster.Root(t), "charts", "rotorca") }

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	cluster.Must(t, err)
	return string(data)
}

func writeFile(t *testing.T, contents string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	cluster.Must(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func everything(t *testing.T) string { return readFile(t, "testdata", "everything.yaml") }

// run runs a tool out of reach of the user's own cluster, and returns its output.
func run(t *testing.T, tool string, args ...string) (string, error) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), cluster.Tool(t, tool), args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.DevNull}
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", tool, err, out, &stderr)
	}
	return string(out), nil
}

func template(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	base := []string{"template", "rotorca", chartDir(t), "--namespace=rotorca-system", "--kube-version=1.30.0", "--values", writeFile(t, values)}
	return run(t, "helm", append(base, args...)...)
}

// A manifest is a list of objects.
type manifest []*unstructured.Unstructured

func render(t *testing.T, values string) manifest {
	t.Helper()
	text, err := template(t, values, image)
	cluster.Must(t, err)
	return parse(t, text)
}

func parse(t *testing.T, text string) manifest {
	t.Helper()
	var m manifest
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var obj *unstructured.Unstructured
		err := decoder.Decode(&obj)
		if errors.Is(err, io.EOF) {
			return m
		}
		cluster.Must(t, err)
		if obj != nil {
			m = append(m, obj)
		}
	}
}

func (m manifest) kinds() []string {
	var kinds []string
	for _, obj := range m {
		kinds = append(kinds, obj.GetKind())
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func find[T any](t *testing.T, m manifest, kind, name string) *T {
	t.Helper()
	for _, obj := range m {
		if obj.GetKind() == kind && obj.GetName() == name {
			typed := new(T)
			cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed))
			return typed
		}
	}
	t.Fatalf("there is no %s %s", kind, name)
	return nil
}

// A release is the chart, installed on an API server. Its name is
// also its namespace's.
type release struct {
	*cluster.Cluster
	name string
}

// The namespaces that values name. Releases share them.
var tenants = []string{"team-a", "team-b", "team-c", "operators"}

func withTenants(t *testing.T, c *cluster.Cluster) *cluster.Cluster {
	t.Helper()
	for _, name := range tenants {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		cluster.Must(t, client.IgnoreAlreadyExists(c.Client.Create(t.Context(), namespace)))
	}
	return c
}

func install(t *testing.T, values string) release {
	t.Helper()
	return installOn(t, cluster.Shared(t), values)
}

func installOn(t *testing.T, c *cluster.Cluster, values string) release {
	t.Helper()
	r := release{withTenants(t, c), c.Namespace(t, "ca", "pod-security.kubernetes.io/enforce=restricted")}
	r.upgrade(t, values)
	return r
}

func (r release) upgrade(t *testing.T, values string) {
	t.Helper()
	// The API server has none of the Prometheus operator's kinds.
	const noCRDs = "--set=metrics.serviceMonitor.enabled=false,metrics.prometheusRule.enabled=false"
	r.helm(t, "upgrade", "--install", r.name, chartDir(t), "--values", writeFile(t, values), image, noCRDs)
}

func (r release) helm(t *testing.T, args ...string) {
	t.Helper()
	_, err := run(t, "helm", append(args, "--namespace", r.name, "--kubeconfig", cluster.Kubeconfig(t, r.Config()))...)
	cluster.Must(t, err)
}

// as returns a config that acts as a service account.
func as(c *cluster.Cluster, namespace, account string) *rest.Config {
	config := c.Config()
	config.Impersonate.UserName = "system:serviceaccount:" + namespace + ":" + account
	return config
}

func clientFor(t *testing.T, config *rest.Config) client.Client {
	t.Helper()
	c, err := client.New(config, client.Options{})
	cluster.Must(t, err)
	return c
}
