package rotator_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestTwoRotatorsShareOneManager(t *testing.T) {
	t.Parallel()
	installations := []*installation{newInstallation(t), newInstallation(t)}
	first := installations[0]
	mgr := cluster.NewManager(t, first.Config(), cluster.Elect(first.home(), first.Name))
	var rotators []*rotator.Rotator
	for _, in := range installations {
		r, err := rotator.AddToManager(mgr, in.config)
		cluster.Must(t, err)
		rotators = append(rotators, r)
	}
	mgr.Run(t)

	ns := first.tenant()
	results := []api.Result{first.ensure(rotators[0], ns), installations[1].ensure(rotators[1], ns)}
	first.rotate()
	for i, in := range installations {
		in.awaitCurrent(ns)
		runner := cluster.StartRunner(t, cluster.Credential(t, in.secret(ns)))
		cluster.Must(t, runner.Call(t.Context(), results[i]))
		wantFailure(t, runner.Call(t.Context(), results[1-i]), "TLS failed")

		cluster.Eventually(t, func() error {
			label := "installation=" + in.String()
			if got, want := cluster.Metric(t, metrics.Registry, "rotorca_ca_signing_generation", label), float64(2-i); got != want {
				return fmt.Errorf("the manager's registry has generation %v for %s, want %v", got, label, want)
			}
			return nil
		})
	}
}

func TestHostCacheGetsNoInformer(t *testing.T) {
	in := install(t)
	var informers atomic.Int32
	r := in.replica(func(o *manager.Options) {
		o.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			informers.Add(1)
			return toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
		}
	})
	r.Run(t)
	ns := in.tenant()
	in.ensure(r, ns)
	in.rotate()
	in.awaitCurrent(ns)
	cluster.Must(t, r.Release(t.Context(), api.Request{Namespace: ns}))

	for _, request := range r.Tap.Requests(cluster.Request{}) {
		if (request.Verb == "list" || request.Verb == "watch") && request.Name == "" {
			t.Errorf("%q is not restricted by name", request)
		}
	}
	if n := informers.Load(); n != 0 {
		t.Errorf("the manager's cache has %d informers", n)
	}

	_, err := r.Manager.GetCache().GetInformer(t.Context(), &corev1.Secret{}, cache.BlockUntilSynced(false))
	if err != nil || informers.Load() != 1 {
		t.Errorf("the test would not have noticed an informer: %v", err)
	}
}

// A cache of a converted resource cannot sync before the conversion webhook has
// its certificate, so the rotator must not wait for the caches.
func TestRotatorServesBeforeTheHostCacheSyncs(t *testing.T) {
	in := install(t)
	r := cluster.NewReplica(t, in.Config(), in.config)
	informer, err := r.Manager.GetCache().GetInformer(t.Context(), &corev1.Pod{})
	cluster.Must(t, err)
	release := r.Tap.Hold(cluster.Request{Resource: "pods"})
	defer release()
	r.Run(t)

	in.ensure(r, in.tenant())
	if informer.HasSynced() {
		t.Error("the cache was not held back")
	}
	release()
	leaderOf(t, r)
}

func TestReconcilerGetsItsSecretOnItsFirstRun(t *testing.T) {
	in := install(t)
	ns := in.tenant()
	in.Account(t, ns) // something to reconcile
	r := cluster.NewReplica(t, in.Config(), in.config, cluster.Elect(in.home(), in.Name), func(o *manager.Options) {
		o.Cache.DefaultNamespaces = map[string]cache.Config{ns: {}}
	})
	first := make(chan error, 1)
	cluster.Must(t, builder.ControllerManagedBy(r.Manager).Named(in.Name).For(&corev1.ServiceAccount{}).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			result, err := r.Ensure(ctx, api.Request{Namespace: req.Namespace})
			if err == nil && result.Volume("tls").Secret.SecretName != in.secretName() {
				err = errors.New("the volume is not of the Secret")
			}
			first <- err
			return reconcile.Result{}, nil
		})))
	r.Manager.Run(t)

	cluster.Must(t, cluster.Receive(t, first))
	trust, err := in.store.Get(t.Context(), in.TrustConfigMap())
	cluster.Must(t, err)
	if !bytes.Equal(trust.Data["ca.crt"], in.secret(ns).Data["ca.crt"]) {
		t.Error("the trust ConfigMap and the Secret hold different bundles")
	}
}
