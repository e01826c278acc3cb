package rotator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestBadRequestIsRefusedBeforeAnyWrite(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	r.Tap.Reset()
	for _, test := range []struct {
		req   api.Request
		want  api.Reason
		names string
	}{
		{api.Request{}, api.ErrInvalidRequest, "namespace"},
		{api.Request{Namespace: "Team_A"}, api.ErrInvalidRequest, "Team_A"},
		{api.Request{Namespace: "../" + in.home()}, api.ErrInvalidRequest, "../"},
		{api.Request{Namespace: strings.Repeat("a", 64)}, api.ErrInvalidRequest, "63"},
		{api.Request{Namespace: ns, MinValidity: -time.Second}, api.ErrInvalidRequest, "MinValidity"},
		{api.Request{Namespace: ns, Profile: "runer"}, api.ErrUnknownProfile, "runer"},
		{api.Request{Namespace: in.home(), Profile: "ca"}, api.ErrUnknownProfile, `"ca"`},
	} {
		_, err := r.Ensure(t.Context(), test.req)
		wantReason(t, err, test.want, test.names)
		wantReason(t, r.Release(t.Context(), test.req), test.want, test.names)
	}
	wantRequests(t, r.Tap, cluster.Request{Verb: cluster.Write, Resource: "secrets"})
}

func TestMissingNamespaceFailsUntilItIsCreated(t *testing.T) {
	in := install(t)
	r, ns := in.start(), cluster.Unique("late")

	err := cluster.Receive(t, trigger(t, r, ns)).Err
	wantReason(t, err, api.ErrNamespaceNotFound, ns)
	if !apierrors.IsNotFound(err) {
		t.Errorf("%v does not wrap the API server's answer", err)
	}

	in.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}})
	cluster.Must(t, cluster.Receive(t, trigger(t, r, ns)).Err)
	cluster.Must(t, in.current(ns))
}

func TestBrokenNamespacesFailAlone(t *testing.T) {
	in := install(t)
	r := in.start()
	terminating, full, healthy := in.tenant(), in.tenant(), []string{in.tenant(), in.tenant()}
	in.Terminate(t, terminating)
	quota := in.FillSecretQuota(t, full)

	for _, test := range []struct {
		namespace string
		want      api.Reason
		because   string
	}{
		{terminating, api.ErrNamespaceTerminating, "being terminated"},
		{full, api.ErrQuotaExceeded, "exceeded quota: " + quota.Name},
	} {
		err := cluster.Receive(t, trigger(t, r, test.namespace)).Err
		wantReason(t, err, test.want, test.namespace, test.because)
		if !apierrors.IsForbidden(err) {
			t.Errorf("%v does not wrap the API server's answer", err)
		}
		if got := r.Tap.Requests(cluster.Request{Namespace: test.namespace}); len(got) != 1 {
			t.Errorf("the refusal took the requests %v, want one", got)
		}
		in.awaitEvent(corev1.EventTypeWarning, string(test.want), test.namespace, test.because)
		awaitMetric(t, r, 1, "rotorca_errors_total", "reason="+string(test.want))
	}

	for _, ns := range healthy {
		in.ensure(r, ns)
	}
	in.rotate()
	in.awaitCurrent(healthy...)
	cluster.Must(t, r.Check(nil))

	cluster.Must(t, in.Client.Delete(t.Context(), quota))
	cluster.Eventually(t, func() error { return cluster.Receive(t, trigger(t, r, full)).Err })
}

func TestRotationGoesRoundSecretsThatCannotBeRepaired(t *testing.T) {
	in := install(t)
	r := in.start()
	terminating, full, healthy := in.tenant(), in.tenant(), in.tenant()
	for _, ns := range []string{terminating, full, healthy} {
		in.ensure(r, ns)
	}
	in.Terminate(t, terminating)
	quota := in.FillSecretQuota(t, full)
	cluster.Must(t, in.Client.Delete(t.Context(), in.secret(terminating)))
	cluster.Must(t, in.Client.Delete(t.Context(), in.secret(full)))

	in.rotate()
	in.awaitCurrent(healthy)
	in.awaitEvent(corev1.EventTypeWarning, string(api.ErrQuotaExceeded), full)
	// A Secret that went with its namespace is not missed.
	awaitMetric(t, r, 1, "rotorca_secrets", "state=missing")

	cluster.Must(t, in.Client.Delete(t.Context(), quota))
	in.awaitCurrent(full)
	awaitMetric(t, r, 0, "rotorca_secrets", "state=missing")
}

func TestForeignSecretIsLeftAlone(t *testing.T) {
	in := install(t)
	r := in.start()
	for _, meta := range []metav1.ObjectMeta{
		{},
		{Labels: map[string]string{"app.kubernetes.io/managed-by": "rotorca"}},
		{Annotations: map[string]string{"rotorca.io/owner": "elsewhere/" + in.Name}},
	} {
		meta.Namespace, meta.Name = in.tenant(), in.secretName()
		theirs := &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"password": "theirs"}}
		in.Create(t, theirs)

		req := api.Request{Namespace: meta.Namespace}
		_, err := r.Ensure(t.Context(), req)
		wantReason(t, err, api.ErrForeignSecret, meta.Namespace+"/"+meta.Name)
		wantReason(t, r.Release(t.Context(), req), api.ErrForeignSecret)
		cluster.Must(t, in.untouched(theirs)())

		cluster.Must(t, in.Client.Delete(t.Context(), theirs))
		in.ensure(r, meta.Namespace)
	}
}

func TestSecretThatLosesItsOwnerMarkIsLeftAloneUntilItIsDeleted(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	in.ensure(r, ns)
	taken := in.edit(ns, in.secretName(), func(s *corev1.Secret) { s.Annotations = nil })
	in.awaitEvent(corev1.EventTypeWarning, string(api.ErrForeignSecret), ns)
	awaitMetric(t, r, 1, "rotorca_secrets", "state=foreign")
	cluster.Must(t, in.untouched(taken)())

	cluster.Must(t, in.Client.Delete(t.Context(), taken))
	in.awaitCurrent(ns)
}

func TestFailedRenewalGivesTheOldSecretOnlyUntilItExpires(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	first := in.ensure(r, ns)
	mend := r.Tap.Refuse(cluster.Request{Verb: cluster.Write, Namespace: ns}, apierrors.NewForbidden(corev1.Resource("secrets"), "", fmt.Errorf("frozen in %s", ns)))

	in.jump(5 * day)
	if got := in.ensure(r, ns); got.Revision != first.Revision {
		t.Errorf("got revision %s, but %s is stored", got.Revision, first.Revision)
	}
	in.awaitEvent(corev1.EventTypeWarning, string(api.ErrForbidden), "frozen")

	in.jump(3 * day)
	_, err := r.Ensure(t.Context(), api.Request{Namespace: ns})
	wantReason(t, err, api.ErrForbidden, "frozen")

	mend()
	in.awaitCurrent(ns)
}

func TestStoppedRotatorSaysSo(t *testing.T) {
	in := install(t)
	r, ns := in.start(), in.tenant()
	in.ensure(r, ns)
	r.Stop()
	_, err := r.Ensure(t.Context(), api.Request{Namespace: ns})
	wantReason(t, err, api.ErrUnavailable)
	wantReason(t, r.Check(nil), api.ErrUnavailable)
}

// A reconciler may drop a tenant on ErrNamespaceNotFound.
func TestMissingHomeIsNotBlamedOnTheTenant(t *testing.T) {
	in := install(t)
	in.kube, in.config.Namespace = in.Config(), "absent"
	r := in.replica()
	r.Manager.Run(t)
	_, err := r.Ensure(t.Context(), api.Request{Namespace: in.tenant()})
	wantReason(t, err, api.ErrCAUnusable, "own namespace", "absent")
}
