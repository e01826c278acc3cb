package rotator_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

// These tests use the directory store. Those that need an API server are in test/rotator.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const day = 24 * time.Hour

// A world is a directory store that can be made to fail, and a clock that can jump.
type world struct {
	secrets.Store
	ahead   atomic.Int64
	refusal atomic.Pointer[func(verb string, ref secrets.Ref) error]
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	dir, err := secrets.NewDir(t.TempDir())
	must(t, err)
	return &world{Store: dir}
}

func (w *world) now() time.Time       { return time.Now().Add(time.Duration(w.ahead.Load())) }
func (w *world) jump(d time.Duration) { w.ahead.Add(int64(d)) }

// refuse fails the calls of one verb, or of all if it is "", in the namespaces
// that match, until the function returned is called.
func (w *world) refuse(verb string, match func(namespace string) bool) (relent func()) {
	w.refusal.Store(new(func(v string, ref secrets.Ref) error {
		if (verb == "" || verb == v) && match(ref.Namespace) {
			return fmt.Errorf("%w: %s %s", api.ErrForbidden, v, ref)
		}
		return nil
	}))
	return func() { w.refusal.Store(nil) }
}

func (w *world) refused(verb string, ref secrets.Ref) error {
	if refusal := w.refusal.Load(); refusal != nil {
		return (*refusal)(verb, ref)
	}
	return nil
}

func (w *world) Get(ctx context.Context, ref secrets.Ref) (*secrets.Object, error) {
	if err := w.refused("get", ref); err != nil {
		return nil, err
	}
	return w.Store.Get(ctx, ref)
}

func (w *world) Put(ctx context.Context, obj *secrets.Object) (*secrets.Object, error) {
	if err := w.refused("put", obj.Ref()); err != nil {
		return nil, err
	}
	return w.Store.Put(ctx, obj)
}

type replica struct {
	*rotator.Rotator
	registry *prometheus.Registry
	stop     func()
}

// follower returns a replica that is ready.
func (w *world) follower(t *testing.T, config rotator.Config) *replica {
	t.Helper()
	r := &replica{registry: prometheus.NewPedanticRegistry()}
	config.Now, config.Registerer = w.now, r.registry
	var err error
	r.Rotator, err = rotator.New(w, config)
	must(t, err)
	r.stop = run(t, r.Start)
	eventually(t, "ready", func() bool { return r.Check(nil) == nil })
	return r
}

func (w *world) leader(t *testing.T, config rotator.Config) *replica {
	t.Helper()
	r := w.follower(t, config)
	run(t, r.Lead)
	eventually(t, "leading", r.Leading)
	return r
}

func run(t *testing.T, work func(context.Context) error) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func (r *replica) ensure(t *testing.T, namespace string) api.Result {
	t.Helper()
	result, err := r.Ensure(t.Context(), api.Request{Namespace: namespace})
	must(t, err)
	return result
}

func (r *replica) validate(t *testing.T) api.CAStatus {
	t.Helper()
	status, err := r.ValidateCA(t.Context())
	must(t, err)
	return status
}

func (r *replica) rotate(t *testing.T, kind ca.Rotation, now time.Time) {
	t.Helper()
	_, err := r.Installation().RequestRotation(t.Context(), r.Store(), kind, now)
	must(t, err)
	r.validate(t)
}

// metric returns the sum and the count of the series that have all the label values.
func (r *replica) metric(t *testing.T, name string, values ...string) (sum float64, series int) {
	t.Helper()
	families, err := r.registry.Gather()
	must(t, err)
	for _, family := range families {
	metrics:
		for _, m := range family.GetMetric() {
			has := map[string]bool{family.GetName(): true}
			for _, label := range m.GetLabel() {
				has[label.GetValue()] = true
			}
			for _, value := range append(values, name) {
				if !has[value] {
					continue metrics
				}
			}
			sum, series = sum+m.GetGauge().GetValue()+m.GetCounter().GetValue(), series+1
		}
	}
	return sum, series
}

func (r *replica) awaitMetric(t *testing.T, want float64, name string, values ...string) {
	t.Helper()
	eventually(t, fmt.Sprint(name, values, " = ", want), func() bool {
		sum, series := r.metric(t, name, values...)
		return series > 0 && sum == want
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not so after a minute: %s", what)
		}
	}
}

func tenants(namespace string) bool { return namespace != "rotorca-system" }
func everywhere(string) bool        { return true }
