package webhook_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/webhook"
)

func (s *site) trustRights() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{cluster.Rule("get,list,watch,update,delete", "configmaps", s.Name+"-trust"), cluster.Rule("create", "configmaps")}
}

func (s *site) copyIn(namespace string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: s.Name + "-trust"}}
}

// awaitCopies waits until each namespace has the state's bundle, and nothing else.
func (s *site) awaitCopies(t *testing.T, state *secrets.State, namespaces ...string) {
	t.Helper()
	for _, namespace := range namespaces {
		cluster.Eventually(t, func() error {
			got := s.copyIn(namespace)
			if err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(got), got); err != nil {
				return err
			}
			return expect(maps.Equal(got.Data, map[string]string{"ca.crt": string(state.Bundle())}), "%s has %v", namespace, got.Data)
		})
	}
}

func (s *site) noCopyIn(t *testing.T, namespace string) error {
	t.Helper()
	err := s.Client.Get(t.Context(), client.ObjectKeyFromObject(s.copyIn(namespace)), &corev1.ConfigMap{})
	return expect(apierrors.IsNotFound(err), "getting the copy in %s gave %v, want NotFound", namespace, err)
}

func (s *site) merge(t *testing.T, obj client.Object, patch string) {
	t.Helper()
	cluster.Must(t, s.Client.Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (s *site) label(t *testing.T, namespace, key, value string) {
	t.Helper()
	s.merge(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value))
}

func TestTrustIsCopiedByListAndBySelector(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.account.Grant(t, "", append(s.trustRights(), cluster.Rule("list,watch", "namespaces"))...)
	listed, selected, other := s.tenant(t), s.tenant(t, "trust="+s.Name), s.tenant(t)
	s.label(t, s.home(), "trust", s.Name)
	config := webhook.Config{
		TrustNamespaces:        []string{listed, s.home()},
		TrustNamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"trust": s.Name}},
	}
	r := s.start(t, config)
	s.awaitCopies(t, s.state(t), listed, selected)
	cluster.Must(t, s.noCopyIn(t, other))

	s.label(t, other, "trust", s.Name)
	s.label(t, selected, "trust", "no")
	s.awaitCopies(t, s.state(t), other)
	cluster.Eventually(t, func() error { return s.noCopyIn(t, selected) })

	cluster.Must(t, s.Client.Delete(t.Context(), s.copyIn(listed)))
	s.merge(t, s.copyIn(other), `{"metadata":{"labels":{"team":"a"}},"data":{"ca.crt":"forged"},"immutable":true}`)
	s.awaitCopies(t, s.state(t), listed, other)
	s.awaitCopies(t, s.rotate(t, ca.Rotate), listed, other)
	s.awaitCopies(t, s.rotate(t, ca.RotateAndDistrustNow), listed, other)
	kept := s.copyIn(other)
	cluster.Must(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(kept), kept))
	cluster.Must(t, expect(kept.Labels["team"] == "a", "the tenant's label is lost: %v", kept.Labels))

	r.Stop()
	next := s.start(t, config)
	next.awaitMetric(t, 1, "rotorca_injection_current", "kind=ConfigMap", "name="+s.Name+"-trust")
	cluster.Consistently(t, quiet, func() error {
		writes := next.Tap.Requests(cluster.Request{Verb: cluster.Write, Resource: "configmaps"})
		return expect(len(writes) == 0, "a restart wrote %v", writes)
	})
	if _, _, err := s.Read(t.Context(), s.store, s.TrustConfigMap()); err != nil {
		t.Errorf("the installation's own ConfigMap was overwritten: %v", err)
	}
}

func TestStaleLeaderNeverCopiesADistrustedBundle(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.account.Grant(t, "", s.trustRights()...)
	ns := s.tenant(t)
	stale := s.start(t, webhook.Config{TrustNamespaces: []string{ns}})
	old := s.state(t)
	s.awaitCopies(t, old, ns)
	for _, resource := range []string{"secrets", "configmaps"} {
		stale.Tap.LagWatches(cluster.Request{Resource: resource, Namespace: s.home()}, time.Hour)
	}
	s.start(t, webhook.Config{}) // with no election, both take themselves for the leader
	want := string(s.rotate(t, ca.RotateAndDistrustNow).Bundle())

	got := s.copyIn(ns)
	s.merge(t, got, `{"data":{"ca.crt":"damaged"}}`)
	cluster.Eventually(t, func() error {
		cluster.Must(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(got), got))
		if got.Data["ca.crt"] == string(old.Bundle()) {
			t.Fatal("the distrusted bundle is back")
		}
		return expect(got.Data["ca.crt"] == want, "the copy has %v", got.Data)
	})
}

func TestTrustWithRolesLeavesOthersConfigMapsAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	free, taken, forbidden := s.tenant(t), s.tenant(t), s.tenant(t)
	s.account.Grant(t, free, s.trustRights()...)
	s.account.Grant(t, taken, s.trustRights()...)
	foreign := s.copyIn(taken)
	foreign.Annotations, foreign.Data = map[string]string{"rotorca.io/owner": taken + "/" + s.Name}, map[string]string{"ca.crt": "theirs"}
	s.Create(t, foreign)

	r := s.start(t, webhook.Config{TrustNamespaces: []string{forbidden, taken, free}})
	s.awaitCopies(t, s.rotate(t, ca.Rotate), free)
	s.awaitEvent(t, "TrustCopyFailed", taken+"/"+foreign.Name+": it is somebody else's")
	s.awaitEvent(t, "TrustCopyFailed", `in the namespace "`+forbidden)
	r.awaitMetric(t, 0, "rotorca_injection_current", "kind=ConfigMap")
	if writes := r.Tap.Requests(cluster.Request{Verb: cluster.Write, Namespace: taken}); len(writes) > 0 {
		t.Errorf("wrote %v", writes)
	}

	cluster.Must(t, s.Client.Delete(t.Context(), foreign))
	s.account.Grant(t, forbidden, s.trustRights()...)
	s.awaitCopies(t, s.state(t), taken, forbidden)
	r.awaitMetric(t, 1, "rotorca_injection_current", "kind=ConfigMap")
}

func TestTrustReachesANamespaceThatComesLater(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.account.Grant(t, "", s.trustRights()...)
	later := cluster.Unique("later")
	s.start(t, webhook.Config{TrustNamespaces: []string{later}})
	s.awaitEvent(t, "TrustCopyFailed", "NamespaceNotFound")
	s.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: later}})
	s.awaitCopies(t, s.state(t), later)
}

func TestTrustCopyThatCannotBeReplacedIsReported(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.account.Grant(t, "", s.trustRights()...)
	stuck, other := s.tenant(t), s.tenant(t)
	r := s.start(t, webhook.Config{TrustNamespaces: []string{stuck, other}})
	s.awaitCopies(t, s.state(t), stuck)
	s.merge(t, s.copyIn(stuck), `{"metadata":{"finalizers":["example.com/keep"]},"immutable":true}`)
	s.awaitCopies(t, s.rotate(t, ca.RotateAndDistrustNow), other)
	s.awaitEvent(t, "TrustCopyFailed", stuck)
	r.awaitMetric(t, 0, "rotorca_injection_current")

	s.merge(t, s.copyIn(stuck), `{"metadata":{"finalizers":null}}`)
	s.awaitCopies(t, s.state(t), stuck)
	r.awaitMetric(t, 1, "rotorca_injection_current")
}
