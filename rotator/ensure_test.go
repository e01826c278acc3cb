package rotator_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

func (r *replica) wantRefusal(t *testing.T, namespace string, want api.Reason) error {
	t.Helper()
	_, err := r.Ensure(t.Context(), api.Request{Namespace: namespace})
	if api.ReasonOf(err) != want {
		t.Fatalf("Ensure: %v, want %s", err, want)
	}
	return err
}

func TestRootThatExpiresUnderAFreshViewIsReplaced(t *testing.T) {
	w := newWorld(t)
	r := w.follower(t, rotator.Config{})
	w.jump(r.validate(t).NotAfter.Sub(w.now()) - 15*time.Second)
	r.validate(t)
	w.jump(30 * time.Second)
	if left := r.ensure(t, "team").NotAfter.Sub(w.now()); left < 6*day {
		t.Errorf("the Secret is valid for %s", left)
	}
}

// A meddler changes tenants' Secrets as they are written, as admission can.
type meddler struct {
	secrets.Store
	change func(*secrets.Object)
}

func (m meddler) Put(ctx context.Context, obj *secrets.Object) (*secrets.Object, error) {
	changed := *obj
	if changed.Data = maps.Clone(obj.Data); tenants(obj.Namespace) {
		m.change(&changed)
	}
	return m.Store.Put(ctx, &changed)
}

func TestSecretThatIsChangedAsItIsWrittenIsNoResult(t *testing.T) {
	for name, change := range map[string]func(*secrets.Object){
		"data":       func(obj *secrets.Object) { delete(obj.Data, "ca.crt") },
		"owner mark": func(obj *secrets.Object) { obj.Annotations = nil },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Store = meddler{w.Store, change}
			if err := w.follower(t, rotator.Config{}).wantRefusal(t, "team", api.ErrForbidden); !strings.Contains(err.Error(), "admission") {
				t.Errorf("%q does not name the cause", err)
			}
		})
	}
}

func TestFailedReissueNeverReturnsTheSecretOfAnotherProfile(t *testing.T) {
	w := newWorld(t)
	r := w.follower(t, rotator.Config{})
	r.ensure(t, "team")
	w.refuse("put", tenants)

	// The rotation alone would leave the Secret fit to return.
	w.leader(t, rotator.Config{ClusterDomain: "example.internal"}).rotate(t, ca.Rotate, w.now())
	r.validate(t)
	_ = r.wantRefusal(t, "team", api.ErrForbidden)
}

func TestFailedRenewalInADyingNamespaceIsAnError(t *testing.T) {
	w := newWorld(t)
	r := w.follower(t, rotator.Config{})
	r.ensure(t, "team")
	w.refusal.Store(new(func(verb string, ref secrets.Ref) error {
		if verb == "put" && tenants(ref.Namespace) {
			return api.ErrNamespaceTerminating
		}
		return nil
	}))
	w.jump(5 * day)
	_ = r.wantRefusal(t, "team", api.ErrNamespaceTerminating)
}

func TestCallerNeverGetsAnErrorFromBeforeItsCall(t *testing.T) {
	w := newWorld(t)
	r := w.follower(t, rotator.Config{})
	var refused atomic.Bool
	writing := make(chan struct{})
	w.refusal.Store(new(func(verb string, ref secrets.Ref) error {
		if verb != "put" || !tenants(ref.Namespace) || refused.Swap(true) {
			return nil
		}
		close(writing)
		time.Sleep(200 * time.Millisecond) // for the second caller to join
		return api.ErrQuotaExceeded
	}))
	first := make(chan error, 1)
	go func() {
		_, err := r.Ensure(t.Context(), api.Request{Namespace: "team"})
		first <- err
	}()
	<-writing
	r.ensure(t, "team")
	if err := <-first; !errors.Is(err, api.ErrQuotaExceeded) {
		t.Errorf("the first caller got %v", err)
	}
}
