package faults

import (
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// These tests break what the promises rest on, and pass only if the checks notice.

func TestChecksCatchABrokenFence(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Shared(t), plan{seed: seed(t, 1), sabotage: func(r *replica) {
		r.tap.Intercept(cluster.Request{Verb: "update", Resource: "secrets"}, rewrite(func(obj *secrets.Object) {
			if strings.HasSuffix(obj.Name, "-ca") {
				obj.ResourceVersion = "" // which makes the update unconditional
			}
		}))
	}})
	freezeThroughDistrust(w)
	w.awaitObjection(oneCA, "a second root")
	w.awaitObjection(distrustHolds, "generation 1")
}

func TestChecksCatchABrokenBridge(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Shared(t), plan{seed: seed(t, 1), sabotage: func(r *replica) {
		r.tap.Intercept(cluster.Request{Verb: "update", Resource: "secrets"}, rewrite(func(obj *secrets.Object) {
			if leaf, _ := pem.Decode(obj.Data[corev1.TLSCertKey]); leaf != nil {
				obj.Data[corev1.TLSCertKey] = pem.EncodeToMemory(leaf)
			}
		}))
	}})
	w.awaitHandshakes()
	w.ledger.report(t) // there is no bridge to lose yet
	w.request(ca.Rotate)
	w.awaitObjection(mutualTrust, "TLS failed")
}

func (w *world) awaitObjection(p promise, saying string) {
	w.t.Helper()
	cluster.Eventually(w.t, func() error {
		for _, objection := range w.ledger.to(p) {
			if strings.Contains(objection, saying) {
				w.t.Logf("%s: %s", p, objection)
				return nil
			}
		}
		return fmt.Errorf("nothing says %q against %q: %v", saying, p, w.ledger.to(p))
	})
}
