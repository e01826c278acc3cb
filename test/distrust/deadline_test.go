package distrust_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// traffic calls each tenant's runner, on a new connection and on one that stays
// open, until the test ends. Any failure fails the test. The function that it
// returns waits for a whole round of calls that begins after it is called.
func traffic(t *testing.T, tenants []tenant) (round func()) {
	t.Helper()
	var (
		rounds  atomic.Int64
		running sync.WaitGroup
		calls   []func(context.Context) error
	)
	for _, n := range tenants {
		conn := n.dialAs(t, n.Operator)
		calls = append(calls, func(ctx context.Context) error {
			return errors.Join(n.runner.Call(ctx, n.Result), cluster.Check(ctx, conn))
		})
	}
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := t.Context(); ctx.Err() == nil; rounds.Add(1) {
			for i, call := range calls {
				if err := call(ctx); err != nil && ctx.Err() == nil {
					t.Errorf("a call to %s failed: %v", tenants[i].Namespace, err)
				}
				time.Sleep(10 * time.Millisecond)
			}
		}
	})
	return func() {
		t.Helper()
		want := rounds.Load() + 2
		cluster.Eventually(t, func() error {
			if got := rounds.Load(); got < want {
				return fmt.Errorf("%d rounds of calls, want %d", got, want)
			}
			return nil
		})
	}
}

// The first leader rotates, reissues half the Secrets, and stops.
func TestDeadlineCostsNoHandshakeAndOutlastsTheLeader(t *testing.T) {
	t.Parallel()
	s := newSite(t, rotator.Profile{})
	first := s.startLeader(t)
	second := s.start(t)
	var tenants []tenant
	for range 4 {
		tenants = append(tenants, s.newTenant(t, second))
	}
	leaked := s.state(t)
	round := traffic(t, tenants)
	round()

	for _, n := range tenants[2:] {
		first.Tap.Refuse(cluster.Request{Verb: cluster.Write, Namespace: n.Namespace}, apierrors.NewServiceUnavailable("not yet"))
	}
	s.distrust(t, 0)
	pending := s.await(t, 2, 0)
	deadline := pending.Authority.Distrust.At
	if grace := deadline.Sub(pending.Authority.Generations[0].StoppedAt); grace != 3*time.Minute {
		t.Errorf("the deadline is %s after the rotation", grace)
	}
	for _, n := range tenants[:2] {
		awaitCurrent(t, n.files, pending)
	}
	round()

	first.Stop()
	cluster.Receive(t, second.Manager.Elected())
	for _, n := range tenants {
		awaitCurrent(t, n.files, pending)
	}
	round()
	if _, err := second.ValidateCA(t.Context()); err != nil || s.state(t).Authority.Distrust != (ca.Distrust{Before: 2, At: deadline}) {
		t.Fatalf("the new leader did not keep to the deadline: %v", err)
	}
	if err := errors.Join(tenants[0].posings(t, leaked, pending)); err != nil {
		t.Fatalf("forgeries fail before the deadline, so their failing afterwards would show nothing: %v", err)
	}

	// The leader's own timer has to notice.
	s.clock.Jump(time.Until(deadline) - time.Second)
	_, err := second.ValidateCA(t.Context())
	cluster.Must(t, err)
	done := s.await(t, 2, 1)
	for _, n := range tenants {
		awaitCurrent(t, n.files, done)
		awaitCurrent(t, n.Operator, done)
		n.checkForgeriesRefused(t, leaked, done)
	}
	round()
}

func TestDeadlineThatPassedWithNoLeader(t *testing.T) {
	t.Parallel()
	s := newSite(t, rotator.Profile{})
	first := s.startLeader(t)
	n := s.newTenant(t, first)
	s.distrust(t, 0)
	s.await(t, 2, 0)
	first.Stop()

	s.clock.Jump(ca.DistrustGrace + 2*time.Second)
	s.startLeader(t)
	done := s.await(t, 2, 1)
	awaitCurrent(t, n.files, done)
	if roots := done.Authority.Roots(); len(roots) != 1 {
		t.Errorf("%d roots are left", len(roots))
	}
}
