package rotator_test

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
