package rotator_test

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func awaitBrokenWatches(t *testing.T, r *cluster.Replica, want float64) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if got := cluster.Metric(t, r.Metrics, "rotorca_broken_watches"); got != want {
			return fmt.Errorf("rotorca_broken_watches is %v, want %v", got, want)
		}
		return nil
	})
}

// Such a leader knows of no Secret, so no other metric shows that none is renewed.
func TestLeaderThatCannotListSaysSoAndCatchesUp(t *testing.T) {
	selector, label := selecting()
	in := install(t, rotator.Profile{NamespaceSelector: selector})
	ns := in.tenant()
	in.label(ns, label, "on")
	before := in.start()
	in.ensure(before, ns)
	before.Stop()

	r := in.replica()
	var relents []func()
	for _, list := range []cluster.Request{
		{Verb: "list", Resource: "secrets", Name: in.secretName()},
		{Verb: "list", Resource: "secrets", Name: in.CASecret().Name},
		{Verb: "list", Resource: "configmaps"},
		{Verb: "list", Resource: "namespaces"},
	} {
		relents = append(relents, r.Tap.Refuse(list, apierrors.NewInternalError(errors.New("an object cannot be decrypted"))))
	}
	r.Run(t)
	awaitBrokenWatches(t, r, float64(len(relents)))

	in.rotate()
	for _, relent := range relents {
		relent()
	}
	awaitBrokenWatches(t, r, 0)
	in.awaitCurrent(ns)
}

func TestWithRolesOnlyAWatchIsBrokenWhereAListedNamespaceLacksItsRole(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	granted, lacking := in.tenant(), in.tenant()
	in.grantTenants(granted)
	in.config.Profiles = []rotator.Profile{{Namespaces: []string{granted, lacking}}}
	r := in.start()
	awaitBrokenWatches(t, r, 1)

	in.grantTenants(lacking)
	awaitBrokenWatches(t, r, 0)
}

// An upgrade that takes the last selector away takes the right to Namespaces too,
// while the new replicas still work from the stored profiles.
func TestNamespacesAreWatchedOnlyWhileAProfileNeedsThem(t *testing.T) {
	selector, label := selecting()
	selective := []rotator.Profile{{NamespaceSelector: selector}}
	in := install(t, selective...)
	ns := in.tenant(label + "=on")
	storeProfiles := func(profiles []rotator.Profile) {
		in.config.Profiles = profiles
		leader := in.start()
		cluster.Eventually(t, func() error {
			if stored := in.state().Profiles[0]; (stored.NamespaceSelector == nil) != (profiles == nil) {
				return fmt.Errorf("the stored profile is still %+v", stored)
			}
			return nil
		})
		leader.Stop()
	}
	storeProfiles(selective)
	r := in.follower()
	in.ensure(r, ns)

	namespaces := cluster.Request{Verb: "list", Resource: "namespaces"}
	rightless := in.replica(cluster.Elect(in.home(), in.Name))
	rightless.Tap.Refuse(namespaces, apierrors.NewForbidden(corev1.Resource("namespaces"), "", errors.New("the right has gone")))
	rightless.Run(t)
	awaitBrokenWatches(t, rightless, 1)
	storeProfiles(nil)
	awaitBrokenWatches(t, rightless, 0)

	// When a selector comes back, the labels from before count for nothing.
	_, err := r.ValidateCA(t.Context())
	cluster.Must(t, err)
	in.label(ns, label, "off")
	r.Tap.Hold(namespaces)
	storeProfiles(selective)
	awaitBrokenWatches(t, rightless, 1)
	_, err = r.ValidateCA(t.Context())
	cluster.Must(t, err)
	_, err = r.Ensure(t.Context(), api.Request{Namespace: ns})
	wantReason(t, err, api.ErrNamespaceNotAllowed)
}
