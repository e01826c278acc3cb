//go:build e2e

package workloads

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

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
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: podTemplate("job", "--check")}}
		spec := &job.Spec.Template.Spec
		spec.RestartPolicy, spec.InitContainers = corev1.RestartPolicyNever, []corev1.Container{spec.Containers[0]}
		spec.InitContainers[0].Name = "init"
		_, err := s.BatchV1().Jobs(s.tenant).Create(t.Context(), job, metav1.CreateOptions{})
		cluster.Must(t, err)
		pod := s.awaitPod(t, "job", corev1.PodSucceeded, "")
		for _, container := range []string{"init", "main"} {
			log, err := s.CoreV1().Pods(s.tenant).GetLogs(pod, &corev1.PodLogOptions{Container: container}).DoRaw(t.Context())
			if want := "/ns/" + s.tenant + "/server/runner"; err != nil || !strings.Contains(string(log), want) {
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
		web, err := s.AppsV1().Deployments(s.tenant).Get(t.Context(), "web", metav1.GetOptions{})
		cluster.Must(t, err)
		if stamp := web.Spec.Template.Annotations; len(stamp) > 0 {
			t.Errorf("routine rotations changed the template: %v", stamp)
		}
		s.rotate(t, ca.RotateAndDistrustNow)
		s.loads(t, s.awaitPod(t, "web", corev1.PodRunning, pod))
	})
}

func withoutFastDelivery(t *testing.T) {
	t.Parallel()
	s := install(t, "")
	pod := s.deploy(t)
	t.Logf("without fast delivery: %s", s.measure(t, s.loads(t, pod)))
	if after := s.awaitPod(t, "web", corev1.PodRunning, ""); after != pod {
		t.Errorf("pod %s was replaced by %s", pod, after)
	}
}

// deploy starts a Deployment that opts in to restarts, and returns its pod.
func (s *site) deploy(t *testing.T) string {
	t.Helper()
	_, err := s.AppsV1().Deployments(s.tenant).Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{"rotorca.io/restart": "true"}},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}, Template: podTemplate("web")},
	}, metav1.CreateOptions{})
	cluster.Must(t, err)
	pod := s.awaitPod(t, "web", corev1.PodRunning, "")
	time.Sleep(5 * time.Second) // the kubelet makes a few extra rounds for a pod that has just started
	return pod
}

// awaitPod returns the name of a pod of the app that is in the phase, other than old.
func (s *site) awaitPod(t *testing.T, app string, phase corev1.PodPhase, old string) (name string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		pods, err := s.CoreV1().Pods(s.tenant).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app, FieldSelector: "status.phase=" + string(phase)})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if name = pod.Name; name != old {
				return nil
			}
		}
		return fmt.Errorf("no new pod of %s is %s", app, phase)
	})
	return name
}

// loads waits for the pod's first credential, and then tells when it loads each later one.
func (s *site) loads(t *testing.T, pod string) <-chan time.Time {
	t.Helper()
	stream, err := s.CoreV1().Pods(s.tenant).GetLogs(pod, &corev1.PodLogOptions{Follow: true}).Stream(t.Context())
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
func (s *site) measure(t *testing.T, loads <-chan time.Time) time.Duration {
	t.Helper()
	changes, err := s.CoreV1().Secrets(s.tenant).Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=rotorca-runner"})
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
