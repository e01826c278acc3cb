package rotator_test

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestResultDescribesTheStoredSecret(t *testing.T) {
	in := install(t)
	ns := in.tenant()
	result := in.ensure(in.start(), ns)

	cluster.Must(t, in.current(ns))
	credential := cluster.Credential(t, in.Cluster.Secret(t, ns, result.SecretName))
	leaf := credential.Leaf()
	if want := "spiffe://cluster.local/ns/" + ns + "/server/runner"; result.Identity.String() != want || credential.Identity() != result.Identity {
		t.Errorf("the result names %s and the leaf %s, want %s", result.Identity, credential.Identity(), want)
	}
	if want := []string{"*." + ns + ".pod.cluster.local"}; !slices.Equal(leaf.DNSNames, want) || !slices.Equal(result.DNSNames, want) || len(leaf.IPAddresses) > 0 {
		t.Errorf("the result has %v and the leaf %v %v, want %v", result.DNSNames, leaf.DNSNames, leaf.IPAddresses, want)
	}
	if !result.NotAfter.Equal(leaf.NotAfter) || time.Until(leaf.NotAfter).Round(time.Hour) != 7*day {
		t.Errorf("the result ends at %s and the leaf at %s, want both in a week", result.NotAfter, leaf.NotAfter)
	}
	cluster.Must(t, cluster.StartRunner(t, credential).Call(t.Context(), result))
}

func TestEveryKeyTypeCompletesAHandshake(t *testing.T) {
	var profiles []rotator.Profile
	for i, keyType := range []ca.KeyType{ca.P256, ca.P384, ca.Ed25519, ca.RSA2048} {
		profiles = append(profiles, rotator.Profile{Name: fmt.Sprint("key", i), KeyType: keyType})
	}
	in := install(t, profiles...)
	r, ns := in.start(), in.tenant()
	for _, p := range profiles {
		result, err := r.Ensure(t.Context(), api.Request{Namespace: ns, Profile: p.Name})
		cluster.Must(t, err)
		credential := cluster.Credential(t, in.Cluster.Secret(t, ns, result.SecretName))
		if got := ca.KeyTypeOf(credential.Leaf().PublicKey); got != p.KeyType {
			t.Errorf("the key is %s, want %s", got, p.KeyType)
		}
		cluster.Must(t, cluster.StartRunner(t, credential).Call(t.Context(), result))
	}
}

func TestColdMintIsOneRequestAndWarmIsNone(t *testing.T) {
	in := install(t)
	var tenants []string
	for range 20 {
		tenants = append(tenants, in.tenant())
	}
	r := in.start()
	_, err := r.ValidateCA(t.Context())
	cluster.Must(t, err)

	// The CA is read on a timer, and watches are renewed, whatever callers do.
	check := func(r *cluster.Replica, want []cluster.Request) {
		t.Helper()
		r.Tap.Reset()
		for _, ns := range tenants {
			_, err := in.ensure(r, ns).Operator.Credential(t.Context())
			cluster.Must(t, err)
		}
		got := slices.DeleteFunc(r.Tap.Requests(cluster.Request{}), func(q cluster.Request) bool { return q.Verb == "watch" || q.Namespace == in.home() })
		if !slices.Equal(got, want) {
			t.Errorf("the requests were %v, want %v", got, want)
		}
		if n := r.Tap.Count(cluster.Request{Verb: "get", Name: in.CASecret().Name}); n > len(tenants)/4 {
			t.Errorf("the CA was read %d times for %d Secrets", n, len(tenants))
		}
	}
	var creates []cluster.Request
	for _, ns := range tenants {
		creates = append(creates, cluster.Request{Verb: "create", Resource: "secrets", Namespace: ns})
	}
	check(r, creates)
	check(r, nil)
	check(in.follower(), nil)
}

func TestBurstSurvivesALaggingWatchAndALostAnswer(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	create := cluster.Request{Verb: "create", Resource: "secrets", Namespace: ns}
	r.Tap.LagWatches(cluster.Request{}, time.Hour)
	dropped := r.Tap.DropAnswer(create)
	release := r.Tap.Hold(create)

	var outcomes []<-chan api.Outcome[api.Result]
	for range 50 {
		outcomes = append(outcomes, trigger(t, r, ns))
	}
	release()
	cluster.Receive(t, dropped)

	stored, err := in.store.Get(t.Context(), in.Installation.Secret(ns, "runner"))
	cluster.Must(t, err)
	for _, done := range outcomes {
		if o := cluster.Receive(t, done); o.Err != nil || o.Value.Revision != stored.Revision() {
			t.Fatalf("got revision %q and error %v, want the stored %q", o.Value.Revision, o.Err, stored.Revision())
		}
	}
	wantRequests(t, r.Tap, cluster.Request{Verb: cluster.Write, Namespace: ns}, create)
}

func TestReplicasThatRaceAgreeOnOneSecret(t *testing.T) {
	in := install(t)
	replicas, ns := []*cluster.Replica{in.follower(), in.follower(), in.follower()}, in.tenant()
	var outcomes []<-chan api.Outcome[api.Result]
	for _, r := range replicas {
		r.Tap.LagWatches(cluster.Request{}, time.Hour)
	}
	for _, r := range replicas {
		outcomes = append(outcomes, trigger(t, r, ns))
	}
	revisions := map[string]bool{}
	for _, done := range outcomes {
		o := cluster.Receive(t, done)
		cluster.Must(t, o.Err)
		revisions[o.Value.Revision] = true
	}
	stored, err := in.store.Get(t.Context(), in.Installation.Secret(ns, "runner"))
	cluster.Must(t, err)
	if len(revisions) != 1 || !revisions[stored.Revision()] {
		t.Errorf("the replicas answered %v, and %s is stored", revisions, stored.Revision())
	}
}

func TestHungNamespaceHoldsUpNobodyElse(t *testing.T) {
	in := install(t)
	r, hung, other := in.start(), in.tenant(), in.tenant()
	release := r.Tap.Hold(cluster.Request{Namespace: hung})

	ctx, giveUp := context.WithCancel(t.Context())
	impatient := api.NewNamespaceTrigger(ctx, api.Request{Namespace: hung})
	r.NamespaceTriggers() <- impatient
	r.Tap.Await(t, cluster.Request{Namespace: hung})
	patient := trigger(t, r, hung)

	in.ensure(r, other)
	giveUp()
	if err := cluster.Receive(t, impatient.Done()).Err; !errors.Is(err, context.Canceled) {
		t.Errorf("the caller who gave up got %v", err)
	}
	cluster.Must(t, in.empty(hung)())
	release()
	cluster.Must(t, cluster.Receive(t, patient).Err)
}

// This test is not parallel, since it looks at every goroutine in the process.
func TestUnreadTriggersBlockAndLeakNothing(t *testing.T) {
	in := newInstallation(t)
	in.grantTenants("")
	r, ns := in.start(), in.tenant()
	r.Subscribe(t.Context())
	for range 100 {
		trigger(t, r, ns)
		trigger(t, r, "absent")
		r.CATriggers() <- api.NewCATrigger(t.Context())
	}
	cluster.Must(t, cluster.Receive(t, trigger(t, r, in.tenant())).Err)

	running := func(function string) error {
		var stacks strings.Builder
		cluster.Must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
			if strings.Contains(stack, function) {
				return fmt.Errorf("still running:\n%s", stack)
			}
		}
		return nil
	}
	const serving, answering, anything = "rotorca/api.ServeTriggers+", "rotorca/api.ServeTriggers.func", "rotorca/rotorca/rotator."
	if running(serving) == nil || running(anything) == nil {
		t.Fatal("the test no longer recognizes the rotator's goroutines")
	}
	cluster.Eventually(t, func() error { return running(answering) })
	r.Stop()
	cluster.Eventually(t, func() error { return errors.Join(running(serving), running(anything)) })
}

func TestMinValidity(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	first := in.ensure(r, ns)
	in.jump(2 * day) // five are left, and it is not yet due

	enough, err := r.Ensure(t.Context(), api.Request{Namespace: ns, MinValidity: 4 * day})
	if err != nil || enough.Revision != first.Revision {
		t.Fatalf("asking for less than is left gave revision %q and error %v, want %q", enough.Revision, err, first.Revision)
	}
	longer, err := r.Ensure(t.Context(), api.Request{Namespace: ns, MinValidity: 6 * day})
	cluster.Must(t, err)
	stored := in.secret(ns)
	if left := cluster.Credential(t, stored).Leaf().NotAfter.Sub(in.clock.Now()); left < 6*day || !longer.NotAfter.After(first.NotAfter) {
		t.Errorf("asking for six days left %s, and a result that ends at %s", left, longer.NotAfter)
	}
	_, err = r.Ensure(t.Context(), api.Request{Namespace: ns, MinValidity: 8 * day})
	wantReason(t, err, api.ErrInvalidRequest, "MinValidity 8d is over 6d7h12m")
	cluster.Must(t, in.untouched(stored)())
}

func TestSubscriberOnAFollowerSeesEveryChange(t *testing.T) {
	in := install(t)
	leader, follower, ns := in.start(), in.follower(), in.tenant()
	ctx, unsubscribe := context.WithCancel(t.Context())
	changes := follower.Subscribe(ctx)
	follower.Subscribe(ctx) // never read
	want := func(revision string) {
		t.Helper()
		if got, want := cluster.Receive(t, changes), (api.Change{Namespace: ns, Profile: "runner", Revision: revision}); got != want {
			t.Fatalf("got change %+v, want %+v", got, want)
		}
	}

	want(in.ensure(leader, ns).Revision)
	in.edit(ns, in.secretName(), relabel) // no change of contents
	in.rotate()
	in.awaitCurrent(ns)
	want(in.ensure(leader, ns).Revision)
	cluster.Must(t, leader.Release(t.Context(), api.Request{Namespace: ns}))
	want("")

	unsubscribe()
	if got := cluster.Receive(t, changes); got != (api.Change{}) {
		t.Errorf("got %+v, want the channel closed", got)
	}
}
