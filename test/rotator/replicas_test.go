package rotator_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestThreeReplicasOnAnEmptyClusterMakeOneCA(t *testing.T) {
	in := install(t)
	create := cluster.Request{Verb: "create", Resource: "secrets", Namespace: in.home()}
	var replicas []*cluster.Replica
	var releases []func()
	for range 3 {
		r := in.replica(cluster.Elect(in.home(), in.Name))
		replicas, releases = append(replicas, r), append(releases, r.Tap.Hold(create))
	}
	for _, r := range replicas {
		r.Manager.Run(t)
	}
	for _, r := range replicas { // each has made a CA, and is about to store it
		r.Tap.Await(t, create)
		wantReason(t, r.Check(nil), api.ErrUnavailable)
	}
	for _, release := range releases {
		release()
	}

	for _, r := range replicas {
		cluster.Receive(t, r.Ready())
		cluster.Must(t, r.Check(nil))
	}
	leaderOf(t, replicas...)
	ns := in.tenant()
	in.ensure(replicas[0], ns)
	runner := cluster.StartRunner(t, cluster.Credential(t, in.secret(ns)))
	for _, r := range replicas {
		own := in.tenant()
		in.ensure(r, own)
		cluster.Must(t, in.current(own))
		cluster.Must(t, runner.Call(t.Context(), in.ensure(r, ns)))
	}
	if state := in.state(); state.Revision != 1 {
		t.Errorf("the CA is at revision %d, want it written once", state.Revision)
	}
}

func TestHandoverDuringALongCallChangesNothing(t *testing.T) {
	for name, handOver := range map[string]func(in *installation, leader *cluster.Replica) *cluster.Replica{
		"restart": func(in *installation, leader *cluster.Replica) *cluster.Replica {
			leader.Stop()
			return in.candidate()
		},
		"change of leader": func(in *installation, leader *cluster.Replica) *cluster.Replica {
			next := in.candidate()
			leader.Stop()
			return next
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			leader, ns := leaderOf(t, in.candidate()), in.tenant()
			before := in.ensure(leader, ns)
			untouched := in.untouched(in.secret(ns), in.Cluster.Secret(t, in.home(), in.CASecret().Name))
			runner := cluster.StartRunner(t, cluster.Credential(t, in.secret(ns)))
			conn, err := before.Dial(runner.Host, runner.Port)
			cluster.Must(t, err)
			defer conn.Close()
			call, err := grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			cluster.Must(t, err)
			_, err = call.Recv()
			cluster.Must(t, err)

			next := leaderOf(t, handOver(in, leader))
			after := in.ensure(next, ns)
			cluster.Consistently(t, quiet, untouched)

			runner.Health.Shutdown()
			if update, err := call.Recv(); update.GetStatus() != grpc_health_v1.HealthCheckResponse_NOT_SERVING {
				t.Errorf("the long call got %v and error %v", update, err)
			}
			cluster.Must(t, runner.Call(t.Context(), after))
			if after.Revision != before.Revision {
				t.Errorf("the revision went from %s to %s", before.Revision, after.Revision)
			}
			for _, resource := range []string{"secrets", "configmaps"} {
				if writes := next.Tap.Requests(cluster.Request{Verb: cluster.Write, Resource: resource}); len(writes) > 0 {
					t.Errorf("the new leader wrote %v", writes)
				}
			}
		})
	}
}

func TestOnlyTheLeaseIsWrittenAtRest(t *testing.T) {
	in := install(t)
	leader := leaderOf(t, in.candidate())
	follower, ns := in.candidate(), in.tenant()
	in.ensure(follower, ns)
	in.rotate()
	in.awaitCurrent(ns)
	in.awaitEvent(corev1.EventTypeNormal, "CARotated")
	in.awaitEvent(corev1.EventTypeNormal, "LeaderElection")
	leader.Tap.Reset()
	follower.Tap.Reset()

	cluster.Consistently(t, 2*quiet, func() error {
		for _, r := range []*cluster.Replica{leader, follower} {
			in.ensure(r, ns)
			if _, err := r.ValidateCA(t.Context()); err != nil {
				return err
			}
		}
		return nil
	})
	renewal := cluster.Request{Verb: "update", Resource: "leases", Namespace: in.home(), Name: in.Name}
	leader.Tap.Await(t, renewal)
	if writes := slices.DeleteFunc(leader.Tap.Requests(cluster.Request{Verb: cluster.Write}), renewal.Matches); len(writes) > 0 {
		t.Errorf("the leader also wrote %v", writes)
	}
	wantRequests(t, follower.Tap, cluster.Request{Verb: cluster.Write})
}

func TestWithoutElectionNoLeaseIsTouched(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	in.ensure(r, ns)
	in.rotate()
	in.awaitCurrent(ns)
	wantRequests(t, r.Tap, cluster.Request{Resource: "leases"})
}

func TestOnlyALeaderRotatesAndRepairs(t *testing.T) {
	in := install(t)
	r, deleted, idle := in.follower(), in.tenant(), in.tenant()
	in.ensure(r, deleted)
	in.ensure(r, idle)
	_, err := in.RequestRotation(t.Context(), in.store, ca.Rotate, time.Now())
	cluster.Must(t, err)
	cluster.Must(t, in.Client.Delete(t.Context(), in.secret(deleted)))

	cluster.Consistently(t, quiet, func() error {
		status, err := r.ValidateCA(t.Context())
		cluster.Must(t, err)
		if status.Generation != 1 {
			return fmt.Errorf("the follower has rotated to generation %d", status.Generation)
		}
		return in.empty(deleted)()
	})

	// The work that waited is done by whoever leads next.
	cluster.Must(t, in.Clientset.CoordinationV1().Leases(in.home()).Delete(t.Context(), in.Name, metav1.DeleteOptions{}))
	awaitMetric(t, r, 2, "rotorca_ca_signing_generation")
	in.awaitCurrent(deleted, idle)
}

func TestReplicaWithAStaleCADoesNotUndoANewerSecret(t *testing.T) {
	in := install(t)
	leader, stale, ns := in.start(), in.follower(), in.tenant()
	in.ensure(leader, ns)
	in.ensure(stale, ns)
	stale.Tap.LagWatches(cluster.Request{Namespace: in.home()}, time.Hour)

	in.rotate()
	in.awaitCurrent(ns)
	want := in.ensure(leader, ns).Revision
	cluster.Eventually(t, func() error {
		if got := in.ensure(stale, ns).Revision; got != want {
			return fmt.Errorf("the stale replica gives revision %s, want %s", got, want)
		}
		return nil
	})
	wantRequests(t, stale.Tap, cluster.Request{Verb: "update", Namespace: ns})
}

func TestDamagedCAIsNeverOverwritten(t *testing.T) {
	in := install(t)
	running, ns := in.start(), in.tenant()
	issued := in.ensure(running, ns)
	var good []byte
	damaged := in.edit(in.home(), in.CASecret().Name, func(s *corev1.Secret) {
		good = s.Data["state.json"]
		s.Data["state.json"] = good[:len(good)/2]
	})

	starting := in.replica()
	starting.Manager.Run(t)
	for _, r := range []*cluster.Replica{running, starting} {
		_, err := r.ValidateCA(t.Context())
		wantReason(t, err, api.ErrCAUnusable, in.CASecret().Name)
		_, err = r.Ensure(t.Context(), api.Request{Namespace: in.tenant()})
		wantReason(t, err, api.ErrCAUnusable)
	}
	wantReason(t, starting.Check(nil), api.ErrCAUnusable)
	if got := in.ensure(running, ns); got.Revision != issued.Revision {
		t.Errorf("the running replica gives revision %s, want %s", got.Revision, issued.Revision)
	}
	cluster.Consistently(t, quiet, in.untouched(damaged))

	in.edit(in.home(), damaged.Name, func(s *corev1.Secret) { s.Data["state.json"] = good })
	cluster.Receive(t, starting.Ready())
	if !bytes.Equal(in.secret(ns).Data["ca.crt"], in.state().Bundle()) || in.ensure(starting, ns).Revision != issued.Revision {
		t.Error("mending the CA Secret did not bring back the same CA")
	}
}

// Events expire, and they are all that someone with no right on the CA Secret sees.
func TestLastingFaultOfTheCAIsReportedAgain(t *testing.T) {
	in := install(t)
	r := in.start()
	in.edit(in.home(), in.CASecret().Name, func(s *corev1.Secret) { s.Data["state.json"] = []byte("{") })
	reported := func(want int32) func() error {
		return func() error {
			_, err := r.ValidateCA(t.Context())
			wantReason(t, err, api.ErrCAUnusable)
			var count int32
			for _, event := range in.Events(t, in.home()) {
				if event.Reason == string(api.ErrCAUnusable) {
					count += event.Count
				}
			}
			if count != want {
				return fmt.Errorf("reported %d times, want %d", count, want)
			}
			return nil
		}
	}
	cluster.Eventually(t, reported(1))
	in.jump(3 * time.Minute)
	cluster.Consistently(t, time.Second, reported(1))
	in.jump(3 * time.Minute)
	cluster.Eventually(t, reported(2))
}
