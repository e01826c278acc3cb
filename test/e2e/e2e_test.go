//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// TestEndToEnd is one story, since starting pods is what takes the time. With
// -short it ends once all three modes work.
func TestEndToEnd(t *testing.T) {
	s := connect(t)
	t.Cleanup(func() {
		s.explainFailure(t, s.system)
		s.run(t, "", "helm", "uninstall", "rotorca", "--namespace", s.system, "--ignore-not-found")
	})
	operators := []*operator{s.deploy(t, "embedded"), s.deploy(t, "sidecar"), s.deploy(t, "shared")}
	values, injected := s.example(t, "shared", "shared-values.yaml"), s.namespace(t, "injected")
	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}

	step("the chart installs", func(t *testing.T) {
		s.helm(t, values)
		if pods := s.pods(t, s.system); len(pods) != 2 {
			t.Errorf("there are %d replicas", len(pods))
		}
		if version := s.exec(t, "version"); strings.Contains(version, "devel") {
			t.Errorf("the image has no version: %s", version)
		}
	})
	step("a labelled pod gets its credential", func(t *testing.T) { s.inject(t, injected) })
	step("the example works in every mode", func(t *testing.T) {
		for _, o := range operators {
			o.order(t)
		}
		keepCalling(t, operators)
		for _, o := range operators {
			want := fmt.Sprintf("Hello, world! You called as spiffe://%s/ns/%s/operator/runner.", s.domain, o.tenant)
			if got := o.record(t).answer; got != want {
				t.Errorf("%s: the answer is %q, want %q", o.mode, got, want)
			}
			if names := cluster.Credential(t, o.secret(t)).Leaf().DNSNames; !slices.Equal(names, []string{"*." + o.tenant + ".pod." + s.domain}) {
				t.Errorf("%s: the runner's names are %q", o.mode, names)
			}
		}
	})
	if testing.Short() {
		return
	}

	var runners []corev1.Pod
	for _, o := range operators {
		runners = append(runners, o.runner(t))
	}
	step("calls outlast two rotations", func(t *testing.T) {
		for range 2 {
			for _, o := range operators {
				o.rotorca(t, "rotate", "--wait")
			}
			keepCalling(t, operators) // most likely to runners that still have their first files
		}
		for _, o := range operators {
			if chain := cluster.Credential(t, o.secret(t)).Chain(); len(chain) != 3 {
				t.Errorf("%s: the chain has %d certificates, want a leaf and two bridges", o.mode, len(chain))
			}
			o.awaitReload(t)
		}
		keepCalling(t, operators)
	})
	bundle := s.bundle(t)
	step("calls outlast a helm upgrade", func(t *testing.T) {
		old := s.pods(t, s.system)
		s.helm(t, values, "--set=leafLifetime=6d")
		for _, pod := range s.pods(t, s.system) {
			if pod.UID == old[0].UID || pod.UID == old[1].UID {
				t.Errorf("the upgrade did not replace %s", pod.Name)
			}
		}
		keepCalling(t, operators)
	})
	step("calls outlast a deleted leader", func(t *testing.T) {
		for _, o := range operators {
			s.run(t, "", "kubectl", "delete", "pod", o.leader(t), "--namespace", o.ca.Namespace, "--wait=false")
		}
		for _, o := range operators {
			o.leader(t)
			s.rollout(t, o.ca.Namespace, o.ca.Name)
		}
		keepCalling(t, operators)
	})
	step("Prometheus answers every query", func(t *testing.T) {
		s.inject(t, injected)
		s.checkMonitoring(t)
	})
	step("metrics can need TLS and a right", func(t *testing.T) {
		s.helm(t, values, "--set=leafLifetime=6d,metrics.secure=true",
			"--set=metrics.readers[0].serviceAccount=default,metrics.readers[0].namespace="+s.system)
		s.checkSecureMetrics(t, injected)
	})
	step("no call failed and no runner was replaced", func(t *testing.T) {
		keepCalling(t, operators)
		for i, o := range operators {
			if pod := o.runner(t); pod.UID != runners[i].UID || pod.Status.ContainerStatuses[0].RestartCount != 0 {
				t.Errorf("%s: the runner was replaced or restarted", o.mode)
			}
			r := o.record(t)
			t.Logf("%s: %d calls, %d failed\n%s", o.mode, r.calls, r.failures, o.rotorca(t, "status"))
		}
		if status := s.exec(t, "status"); !strings.Contains(status, "runner") {
			t.Errorf("in a pod, status does not find the Secrets:\n%s", status)
		}
	})
	step("an uninstall keeps the CA", func(t *testing.T) {
		s.run(t, "", "helm", "uninstall", "rotorca", "--namespace", s.system)
		s.helm(t, values)
		if s.bundle(t) != bundle {
			t.Error("the roots have changed")
		}
	})
}

// exec runs a command of rotorca's in one of the chart's pods, and so with its rights.
func (s *site) exec(t *testing.T, command string) string {
	t.Helper()
	return s.run(t, "", "kubectl", "exec", s.pods(t, s.system)[0].Name, "--namespace", s.system, "--", "rotorca", command)
}

func (s *site) bundle(t *testing.T) string {
	t.Helper()
	trust, err := s.CoreV1().ConfigMaps(s.system).Get(t.Context(), "rotorca-trust", metav1.GetOptions{})
	cluster.Must(t, err)
	return trust.Data["ca.crt"]
}

// inject runs a pod that succeeds only if it finds a credential that it never asked to mount.
func (s *site) inject(t *testing.T, namespace string) {
	const pod = `
apiVersion: v1
kind: Pod
metadata:
  generateName: injected-
  labels: {rotorca.io/inject: runner}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: check
      image: localhost/example-runner:dev
      args: [--check]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`
	name := strings.TrimSpace(s.run(t, pod, "kubectl", "create", "--namespace", namespace, "--output=name", "--filename=-"))
	s.run(t, "", "kubectl", "wait", name, "--namespace", namespace, "--for=jsonpath={.status.phase}=Succeeded", fmt.Sprint("--timeout=", cluster.Patience))
}
