//go:build e2e

// Package workloads has a real kubelet run injected pods. Run it with
// `make e2e`, which builds the images and loads them.
package workloads

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/e2e/internal/site"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// prompt is far more than fast delivery needs on a busy node, and far less than
// the minute between the kubelet's own rounds.
const prompt = 20 * time.Second

// With -short, TestDelivery does not wait for the kubelet's own round.
func TestDelivery(t *testing.T) {
	t.Run("fast, with restarts", withFastDeliveryAndRestarts)
	if !testing.Short() {
		t.Run("by the kubelet alone", withoutFastDelivery)
	}
}

func withFastDeliveryAndRestarts(t *testing.T) {
	t.Parallel()
	s := install(t, "fastDelivery: true\nrestarts: true")

	t.Run("an injected Job reads its key", func(t *testing.T) {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: site.PodTemplate("job", "--check")}}
		spec := &job.Spec.Template.Spec
		spec.RestartPolicy, spec.InitContainers = corev1.RestartPolicyNever, []corev1.Container{spec.Containers[0]}
		spec.InitContainers[0].Name = "init"
		_, err := s.BatchV1().Jobs(s.Tenant).Create(t.Context(), job, metav1.CreateOptions{})
		cluster.Must(t, err)
		pod := s.AwaitPod(t, "job", corev1.PodSucceeded, "")
		for _, container := range []string{"init", "main"} {
			log, err := s.CoreV1().Pods(s.Tenant).GetLogs(pod, &corev1.PodLogOptions{Container: container}).DoRaw(t.Context())
			if want := "/ns/" + s.Tenant + "/server/runner"; err != nil || !strings.Contains(string(log), want) {
				t.Errorf("%s logged %q (%v), want the identity %s", container, log, err, want)
			}
		}
	})

	pod := s.deploy(t)
	t.Run("a change arrives promptly", func(t *testing.T) {
		loads := s.loads(t, pod)
		for range 5 {
			delay := s.measure(t, loads)
			t.Logf("with fast delivery: %s", delay)
			if delay > prompt {
				t.Errorf("that is over %s", prompt)
			}
		}
	})

	t.Run("only a distrust restarts it", func(t *testing.T) {
		web, err := s.AppsV1().Deployments(s.Tenant).Get(t.Context(), "web", metav1.GetOptions{})
		cluster.Must(t, err)
		if stamp := web.Spec.Template.Annotations; len(stamp) > 0 {
			t.Errorf("routine rotations changed the template: %v", stamp)
		}
		s.rotate(t, ca.RotateAndDistrustNow)
		s.loads(t, s.AwaitPod(t, "web", corev1.PodRunning, pod))
	})
}

func withoutFastDelivery(t *testing.T) {
	t.Parallel()
	s := install(t, "")
	pod := s.deploy(t)
	t.Logf("without fast delivery: %s", s.measure(t, s.loads(t, pod)))
	if after := s.AwaitPod(t, "web", corev1.PodRunning, ""); after != pod {
		t.Errorf("pod %s was replaced by %s", pod, after)
	}
}

// A release is the chart, with one replica that serves only the tenant.
type release struct{ *site.Site }

func install(t *testing.T, values string) release {
	t.Helper()
	s := site.New(t)
	s.Install(t, fmt.Sprintf("replicas: 1\nprofiles: [{name: runner, namespaces: [%s]}]\n%s", s.Tenant, values))
	return release{s}
}

func (s release) rotate(t *testing.T, rotation ca.Rotation) {
	t.Helper()
	store, err := secrets.NewKube(s.Config)
	cluster.Must(t, err)
	_, err = s.Release.RequestRotation(t.Context(), store, rotation, time.Now())
	cluster.Must(t, err)
}

// deploy starts a Deployment that opts in to restarts, and returns its pod.
func (s release) deploy(t *testing.T) string {
	t.Helper()
	_, err := s.AppsV1().Deployments(s.Tenant).Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{"rotorca.io/restart": "true"}},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}, Template: site.PodTemplate("web")},
	}, metav1.CreateOptions{})
	cluster.Must(t, err)
	pod := s.AwaitPod(t, "web", corev1.PodRunning, "")
	time.Sleep(5 * time.Second) // the kubelet makes a few extra rounds for a pod that has just started
	return pod
}

// loads waits for the pod's first credential, and then tells when it loads each later one.
func (s release) loads(t *testing.T, pod string) <-chan time.Time {
	t.Helper()
	stream, err := s.CoreV1().Pods(s.Tenant).GetLogs(pod, &corev1.PodLogOptions{Follow: true}).Stream(t.Context())
	cluster.Must(t, err)
	loads := make(chan time.Time, 100) // the goroutine sends; nobody closes
	go func() {
		defer stream.Close()
		for lines := bufio.NewScanner(stream); lines.Scan(); {
			if strings.Contains(lines.Text(), "Loaded a credential") {
				loads <- time.Now()
			}
		}
	}()
	cluster.Receive(t, loads)
	return loads
}

// measure rotates the CA, and returns the time from the change of the Secret to
// its being loaded in the pod.
func (s release) measure(t *testing.T, loads <-chan time.Time) time.Duration {
	t.Helper()
	changes, err := s.CoreV1().Secrets(s.Tenant).Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=rotorca-runner"})
	cluster.Must(t, err)
	defer changes.Stop()
	cluster.Receive(t, changes.ResultChan()) // as it is now
	s.rotate(t, ca.Rotate)
	cluster.Receive(t, changes.ResultChan())
	changed := time.Now()
	select {
	case loaded := <-loads:
		return loaded.Sub(changed).Round(10 * time.Millisecond)
	case <-time.After(2 * cluster.Patience):
		t.Fatal("the pod never got the new Secret")
		return 0
	}
}
