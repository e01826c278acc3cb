package cluster_test

import (
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

func TestAccountHasOnlyItsRightsAndOutlivesARestart(t *testing.T) {
	c := cluster.Shared(t)
	ns := c.Namespace(t, "own")
	account := c.Account(t, ns)
	account.Grant(t, ns, cluster.Rule("list", "secrets"))
	config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig(t, account.Config(t)))
	cluster.Must(t, err)
	core := kubernetes.NewForConfigOrDie(config).CoreV1()

	c.RestartAPIServer(t)

	_, err = core.Secrets(ns).List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	if _, err := core.Secrets("default").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing in another namespace gave %v, want Forbidden", err)
	}
}

func TestTap(t *testing.T) {
	c := cluster.Shared(t)
	for name, attach := range map[string]func(*testing.T, *cluster.Tap) *rest.Config{
		"Wrap":  func(_ *testing.T, tap *cluster.Tap) *rest.Config { return tap.Wrap(c.Config()) },
		"Proxy": func(t *testing.T, tap *cluster.Tap) *rest.Config { return tap.Proxy(t, c.Config()) },
	} {
		t.Run(name, func(t *testing.T) {
			var tap cluster.Tap
			ns := c.Namespace(t, "tap")
			secrets := kubernetes.NewForConfigOrDie(attach(t, &tap)).CoreV1().Secrets(ns)
			watch, err := secrets.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=a", ResourceVersion: "0"})
			cluster.Must(t, err)
			defer watch.Stop()

			tap.LagWatches(cluster.Request{}, time.Hour)
			tap.DropAnswer(cluster.Request{Verb: "create"})
			if _, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{}); err == nil {
				t.Error("the answer was not dropped")
			}
			tap.Refuse(cluster.Request{Verb: cluster.Write}, apierrors.NewServiceUnavailable("down"))
			if err := secrets.Delete(t.Context(), "a", metav1.DeleteOptions{}); !apierrors.IsServiceUnavailable(err) {
				t.Errorf("a refused delete gave %v", err)
			}
			c.Secret(t, ns, "a")

			select {
			case event := <-watch.ResultChan():
				t.Fatalf("a lagging watch gave %s", event.Type)
			case <-time.After(300 * time.Millisecond):
			}
			tap.LagWatches(cluster.Request{}, 0)
			if event := cluster.Receive(t, watch.ResultChan()); event.Type != "ADDED" {
				t.Errorf("the watch gave %q, want ADDED", event.Type)
			}

			want := []cluster.Request{
				{Verb: "watch", Resource: "secrets", Namespace: ns, Name: "a"},
				{Verb: "create", Resource: "secrets", Namespace: ns},
				{Verb: "delete", Resource: "secrets", Namespace: ns, Name: "a"},
			}
			if got := tap.Requests(cluster.Request{}); !slices.Equal(got, want) {
				t.Errorf("recorded %v, want %v", got, want)
			}
		})
	}
}

func TestShiftDate(t *testing.T) {
	var tap cluster.Tap
	tap.ShiftDate(24 * time.Hour)
	config := tap.Wrap(cluster.Shared(t).Config())
	client, err := rest.HTTPClientFor(config)
	cluster.Must(t, err)
	resp, err := client.Get(config.Host + "version")
	cluster.Must(t, err)
	defer resp.Body.Close()
	date, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil || time.Until(date).Round(time.Hour) != 24*time.Hour {
		t.Errorf("Date is %v (%v), want tomorrow", date, err)
	}
}
