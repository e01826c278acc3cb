// Package rotator runs a certificate authority that renews itself, and keeps
// one TLS Secret for each namespace and profile that is asked for.
//
// In a controller manager:
//
//	rot, err := rotator.AddToManager(mgr, rotator.Config{Name: "my-operator"})
//
// and then in a reconciler, through [api.Issuer]:
//
//	res, err := rot.Ensure(ctx, api.Request{Namespace: ns})
//
// Every replica follows the stored CA and mints on request. Only the leader
// rotates the CA, renews Secrets and repairs them. Every write is a
// compare-and-swap, so two replicas that both believe they lead do no harm.
package rotator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/internal/events"
	"github.com/rotorca/rotorca/internal/fanout"
	"github.com/rotorca/rotorca/secrets"
)

// A Rotator is one replica of an installation.
type Rotator struct {
	config       Config
	installation secrets.Installation
	settings     secrets.Settings // its own, which count only while it leads
	store        secrets.Store
	log          logr.Logger
	now          func() time.Time
	cluster      *rest.Config     // where Events go, or nil
	events       *events.Recorder // Start sets it first
	metrics      *metrics

	started atomic.Bool
	tasks   *tasks
	ready   chan struct{} // followSettings closes it

	view        atomic.Pointer[view]
	syncNow     chan struct{} // anybody sends, without blocking
	reconfigure *rate.Limiter

	inventory  *inventory
	namespaces *namespaces
	watches    watches
	flights    flights
	pacer      *pacer
	operators  operators
	upkeep     atomic.Pointer[upkeep] // nil unless it leads

	changes           fanout.Hub[key, api.Change]
	namespaceTriggers chan api.NamespaceTrigger
	caTriggers        chan api.CATrigger
}

var _ api.Issuer = (*Rotator)(nil)

// New returns a Rotator that works in store once it is started. In a controller
// manager, use [AddToManager] instead.
func New(store secrets.Store, config Config) (*Rotator, error) {
	config, settings, err := config.complete()
	if err != nil {
		return nil, err
	}
	if store == nil {
		return nil, errors.New("the rotator needs a store")
	}
	r := &Rotator{
		config:       config,
		installation: config.installation(),
		settings:     settings,
		store:        store,
		log:          config.Logger,
		now:          config.Now,
		tasks:        newTasks(),
		ready:        make(chan struct{}),
		syncNow:      make(chan struct{}, 1),
		reconfigure:  rate.NewLimiter(rate.Every(10*time.Second), 3),
		pacer:        newPacer(config.WriteLimit),

		namespaceTriggers: make(chan api.NamespaceTrigger),
		caTriggers:        make(chan api.CATrigger),
	}
	r.view.Store(&view{edition: &edition{changed: make(chan struct{})}, replaced: make(chan struct{})})
	r.inventory = newInventory(r.installation, r.secretChanged)
	r.namespaces = &namespaces{store: store, changed: r.namespaceChanged}
	r.metrics = newMetrics(r)
	return r, nil
}

// Start runs the replica until ctx ends, and can be called once. It outlasts
// any failure of the store, which it logs and returns from its other methods.
//
// In a [secrets.Dir] it also campaigns, and leads when its turn comes.
func (r *Rotator) Start(ctx context.Context) error {
	if r.started.Swap(true) {
		return errors.New("the rotator was started twice")
	}
	defer r.metrics.register()()
	defer r.tasks.stop()
	if r.cluster != nil {
		var err error
		if r.events, err = events.Start(ctx, r.cluster, r.installation); err != nil {
			return err
		}
	}

	r.tasks.run(r.followCA)
	r.tasks.run(r.followSettings)
	r.tasks.run(r.tidy)
	r.tasks.run(func(ctx context.Context) { api.ServeTriggers(ctx, r, r.namespaceTriggers, r.caTriggers) })

	dir, ok := r.store.(*secrets.Dir)
	if !ok {
		<-ctx.Done()
		return nil
	}
	resign, err := dir.Campaign(ctx, r.installation)
	if err != nil {
		if ctx.Err() != nil {
			return nil // stopped while it waited its turn
		}
		return err
	}
	defer resign()
	return r.Lead(ctx)
}

// Lead does the leader's work until ctx ends, beside [Rotator.Start]. It is for
// a program that holds an election of its own.
func (r *Rotator) Lead(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.tasks.ctx, cancel)()

	u := newUpkeep(r)
	defer u.shutDown()
	if !r.upkeep.CompareAndSwap(nil, u) {
		return errors.New("the rotator is leading already")
	}
	defer r.upkeep.Store(nil)
	r.log.Info("Leading", "installation", r.installation.String())

	// Store this replica's settings before any Secret is judged by the old ones.
	// If that fails, followCA says so and tries again.
	_, _ = r.confirm(ctx, time.Now())
	select {
	case <-r.ready:
		u.run(ctx)
	case <-ctx.Done():
	}
	return nil
}

// Leading reports whether this replica is the leader.
func (r *Rotator) Leading() bool { return r.upkeep.Load() != nil }

// Installation returns the name and namespace, with defaults filled in.
func (r *Rotator) Installation() secrets.Installation { return r.installation }

// Store returns the store that the Rotator works in.
func (r *Rotator) Store() secrets.Store { return r.store }

// State returns this replica's view of the CA, without the key, and a channel
// that is closed when that changes. It is nil until the CA is first usable.
func (r *Rotator) State() (state *secrets.State, changed <-chan struct{}) {
	v := r.view.Load()
	return v.public, v.changed
}

// Check is a readiness check. It never depends on a tenant, and a replica that
// has been ready stays so through an outage, to serve what is already issued.
func (r *Rotator) Check(*http.Request) error {
	v := r.view.Load()
	switch {
	case r.tasks.ctx.Err() != nil:
		return errStopped
	case v.skewed():
		return v.err
	case closed(r.ready):
		return nil
	case v.err != nil:
		return v.err
	}
	return fmt.Errorf("%w: the rotator is starting", api.ErrUnavailable)
}

// Ready implements [api.Issuer].
func (r *Rotator) Ready() <-chan struct{} { return r.ready }

// Subscribe implements [api.Issuer].
func (r *Rotator) Subscribe(ctx context.Context) <-chan api.Change { return r.changes.Subscribe(ctx) }

// Secrets returns the latest change of every Secret that there is, as of the
// watch. After a call of Subscribe, it gives a subscriber its starting point.
func (r *Rotator) Secrets() []api.Change {
	var changes []api.Change
	for k, e := range r.inventory.snapshot() {
		if e.obj != nil {
			changes = append(changes, api.Change{Namespace: k.namespace, Profile: k.profile, Revision: e.revision()})
		}
	}
	return changes
}

// NamespaceTriggers implements [api.Issuer]. The channel is read while Start runs.
func (r *Rotator) NamespaceTriggers() chan<- api.NamespaceTrigger { return r.namespaceTriggers }

// CATriggers implements [api.Issuer]. The channel is read while Start runs.
func (r *Rotator) CATriggers() chan<- api.CATrigger { return r.caTriggers }

// tidy drops, now and then, what is kept in memory only in case it is needed.
func (r *Rotator) tidy(ctx context.Context) {
	const period = 5 * time.Minute
	for sleep(ctx, period) {
		r.inventory.expire(time.Now().Add(-period), r.Leading())
		if r.view.Load().err == nil { // or they could not be issued again
			r.operators.dropIdle()
		}
	}
}
