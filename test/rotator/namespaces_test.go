package rotator_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// selecting returns a selector that no other test's namespaces match, and its label's key.
func selecting() (selector *metav1.LabelSelector, key string) {
	key = cluster.Unique("runners")
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: "on"}}, key
}

func (in *installation) label(namespace, key, value string) {
	in.t.Helper()
	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"`+key+`":"`+value+`"}}}`))
	cluster.Must(in.t, in.Client.Patch(in.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, patch))
}

func TestRolesInTwoNamespacesOnly(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	allowed, third := []string{in.tenant(), in.tenant()}, in.tenant()
	for _, ns := range allowed {
		in.grantTenants(ns)
	}
	r := in.start()
	for _, ns := range allowed {
		in.ensure(r, ns)
	}

	err := cluster.Receive(t, trigger(t, r, third)).Err
	wantReason(t, err, api.ErrForbidden, third, in.account.User())
	if !apierrors.IsForbidden(err) {
		t.Errorf("%v does not wrap the API server's answer", err)
	}
	cluster.Must(t, r.Check(nil))

	cluster.Must(t, in.Client.Delete(t.Context(), in.secret(allowed[0])))
	in.rotate()
	in.awaitCurrent(allowed...)

	in.grantTenants(third)
	in.ensure(r, third)
}

func TestListedNamespacesAreKeptWithRolesOnlyAcrossARestart(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	listed, unlisted := []string{in.tenant(), in.tenant()}, in.tenant()
	for _, ns := range append([]string{unlisted}, listed...) {
		in.grantTenants(ns)
	}
	in.config.Profiles = []rotator.Profile{{Namespaces: listed}}
	r := in.start()
	for _, ns := range listed {
		in.ensure(r, ns)
	}
	_, err := r.Ensure(t.Context(), api.Request{Namespace: unlisted})
	wantReason(t, err, api.ErrNamespaceNotAllowed, unlisted)
	wantRequests(t, r.Tap, cluster.Request{Namespace: unlisted})
	r.Stop()

	in.start()
	in.rotate()
	in.awaitCurrent(listed...)
}

func TestSelectorIsCheckedAtEverySigning(t *testing.T) {
	selector, key := selecting()
	in := install(t, rotator.Profile{NamespaceSelector: selector})
	r, stays, leaves := in.start(), in.tenant(key+"=on"), in.tenant()
	in.ensure(r, stays)

	_, err := r.Ensure(t.Context(), api.Request{Namespace: "absent"})
	wantReason(t, err, api.ErrNamespaceNotFound, "absent")
	_, err = r.Ensure(t.Context(), api.Request{Namespace: leaves})
	wantReason(t, err, api.ErrNamespaceNotAllowed, leaves, "namespaceSelector")

	// A new label counts at once, before the watch has reported it.
	namespaces := cluster.Request{Resource: "namespaces"}
	r.Tap.LagWatches(namespaces, day)
	in.label(leaves, key, "on")
	result := in.ensure(r, leaves)
	r.Tap.LagWatches(namespaces, 0)
	awaitMetric(t, r, 2, "rotorca_secrets", "state=current")

	in.label(leaves, key, "off")
	awaitMetric(t, r, 1, "rotorca_secrets", "state=orphaned")
	orphan := in.secret(leaves)
	_, err = r.Ensure(t.Context(), api.Request{Namespace: leaves})
	wantReason(t, err, api.ErrNamespaceNotAllowed)
	_, err = result.Operator.Credential(t.Context())
	wantReason(t, err, api.ErrNamespaceNotAllowed)

	in.rotate()
	in.awaitCurrent(stays)
	cluster.Consistently(t, quiet, in.untouched(orphan))
	cluster.Must(t, r.Release(t.Context(), api.Request{Namespace: leaves}))
	cluster.Must(t, in.empty(leaves)())
}

func TestEagerProfileFollowsItsSelector(t *testing.T) {
	selector, key := selecting()
	in := install(t, rotator.Profile{Eager: true, NamespaceSelector: selector})
	before, relabelled, never := in.tenant(key+"=on"), in.tenant(), in.tenant(key+"=off")
	in.start()
	in.awaitCurrent(before, in.tenant(key+"=on"))
	cluster.Must(t, in.empty(relabelled)())

	in.label(relabelled, key, "on")
	in.awaitCurrent(relabelled)
	cluster.Must(t, in.empty(never)())
}

func TestNamedNamespacesAreMintedWithoutATrigger(t *testing.T) {
	for name, configure := range map[string]func(*rotator.Config, []string){
		"Mint": func(c *rotator.Config, names []string) { c.Mint = names },
		"Eager": func(c *rotator.Config, names []string) {
			c.Profiles = []rotator.Profile{{Eager: true, Namespaces: names}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			present, late := in.tenant(), cluster.Unique("late")
			configure(&in.config, []string{present, late})
			r := in.start()
			in.awaitCurrent(present)
			in.awaitEvent(corev1.EventTypeWarning, string(api.ErrNamespaceNotFound), late)

			in.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: late}})
			in.awaitCurrent(late)
			wantRequests(t, r.Tap, cluster.Request{Resource: "namespaces"})
		})
	}
}
