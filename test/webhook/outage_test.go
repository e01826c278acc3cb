package webhook_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// It restarts the shared API server, and so is not parallel.
func TestEveryWatchOutlastsARestartOfTheAPIServer(t *testing.T) {
	listed := cluster.Shared(t).Namespace(t, "team")
	s := newSite(t, rotator.Profile{}, rotator.Profile{Name: "pinned", Namespaces: []string{listed}})
	s.account.Grant(t, "", append(restartRights(), append(s.trustRights(), cluster.Rule("list,watch", "namespaces"))...)...)
	copied, chosenLater, unlisted := s.tenant(t, "trust="+s.Name), s.tenant(t), s.tenant(t)
	config := s.injecting(t, s.Name)
	config.Webhook, config.Restarts = localhost(), true
	config.TrustNamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"trust": s.Name}}
	r := s.newReplica(t, config)
	s.Create(t, validating(s.Name, r.address))
	r.Run(t)
	cluster.Eventually(t, r.ready)
	first := s.state(t)
	s.awaitCopies(t, first, copied)
	r.ensure(t, unlisted)
	s.newApp(t, "Deployment", unlisted, "before", "true", byVolume).awaitRecord(t, `"epoch":0`)

	s.StopAPIServer(t)
	cluster.Must(t, r.ready())
	handshake(t, r.address, first.Bundle())

	// An API server refuses everybody until it has read its Roles. Here that lasts
	// until each watch has met it, and has missed a change.
	var watches []cluster.Request
	var allow []func()
	for _, resource := range []string{validatingResource, "namespaces", "deployments", "configmaps"} {
		for _, verb := range []string{"list", "watch"} {
			refusal := apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("it is starting"))
			allow = append(allow, r.Tap.Refuse(cluster.Request{Verb: verb, Resource: resource}, refusal))
		}
		watches = append(watches, cluster.Request{Resource: resource, Verb: "list"})
	}
	r.Tap.Reset()
	s.StartAPIServer(t)
	for _, list := range watches {
		r.Tap.Await(t, list)
	}
	s.overwrite(t, s.Name, []byte("\n"))
	cluster.Must(t, s.Client.Delete(t.Context(), s.copyIn(copied)))
	s.label(t, chosenLater, "trust", s.Name)
	during := s.newApp(t, "Deployment", unlisted, "during", "true", byVolume)
	for _, remove := range allow {
		remove()
	}

	cluster.Eventually(t, s.holds(t, s.Name, first.Bundle()))
	s.awaitCopies(t, first, copied, chosenLater)
	during.awaitRecord(t, `"epoch":0`)

	// Only a watch, and no list, can bring these.
	s.overwrite(t, s.Name, []byte("\n"))
	cluster.Eventually(t, s.holds(t, s.Name, first.Bundle()))
	s.label(t, copied, "trust", "no")
	cluster.Eventually(t, func() error { return s.noCopyIn(t, copied) })
	s.newApp(t, "Deployment", unlisted, "after", "true", byVolume).awaitRecord(t, `"epoch":0`)

	second := s.rotate(t, ca.Rotate)
	cluster.Eventually(t, s.holds(t, s.Name, second.Bundle()))
	s.awaitCopies(t, second, chosenLater)
	r.awaitMetric(t, 2, "rotorca_injection_current") // the caBundle and the copies
	cluster.Eventually(t, func() error { return errors.Join(r.ready(), s.probe(t.Context(), s.Name)) })
}

func TestWhatCannotBeWatchedIsNotReportedAsCurrent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ns := s.tenant(t)
	s.account.Grant(t, ns, s.trustRights()...)
	s.account.Grant(t, "", restartRights()...)
	config := s.injecting(t, s.Name)
	config.TrustNamespaces, config.Restarts = []string{ns}, true
	r := s.newReplica(t, config)
	s.Create(t, validating(s.Name, r.address))

	watched := []cluster.Request{{Resource: validatingResource}, {Resource: "configmaps", Namespace: ns}, {Resource: "deployments"}}
	working, cut := context.WithCancel(t.Context())
	defer cut()
	var mend []func()
	for _, pattern := range watched {
		mend = append(mend, r.Tap.Intercept(pattern, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if working.Err() != nil {
				return nil, errors.New("the line is cut")
			}
			resp, err := next.RoundTrip(req)
			if err == nil {
				context.AfterFunc(working, func() { _ = resp.Body.Close() })
			}
			return resp, err
		}))
	}
	r.Run(t)
	cluster.Eventually(t, r.ready)
	r.awaitMetric(t, 2, "rotorca_injection_current") // the caBundle and the copies

	cut()
	for _, reason := range []string{"CABundleFailed", "TrustCopyFailed", "RestartFailed"} {
		s.awaitEvent(t, reason, "the line is cut")
	}
	r.awaitMetric(t, 0, "rotorca_injection_current")
	cluster.Must(t, r.ready())

	for _, remove := range mend {
		remove()
	}
	r.awaitMetric(t, 2, "rotorca_injection_current")
}
