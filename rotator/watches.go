package rotator

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

// retryEverywhere is how often a refused cluster-wide watch is tried again.
const retryEverywhere = time.Minute

// watches holds a profileWatch for each stored profile.
type watches struct {
	mu       sync.Mutex
	profiles map[string]*profileWatch

	// broken counts the watches that are failing, of any object.
	broken atomic.Int64
}

// A profileWatch follows the Secrets of one name: in every namespace if it has
// the right, and else in each one that it is told of.
type profileWatch struct {
	r       *Rotator
	profile string
	stop    context.CancelFunc
	tried   chan struct{} // run closes it after its first list, or failure to list
	ended   chan struct{} // run closes it

	mu sync.Mutex
	// named are the namespaces that the configuration names.
	named []string
	// narrow starts the watch of one namespace. It is nil unless the wide one is refused.
	narrow func(namespace string)
}

// followSettings keeps the watches that the stored profiles need, and closes
// r.ready once the first of them have been tried.
func (r *Rotator) followSettings(ctx context.Context) {
	var unwatchNamespaces func() // nil unless they are watched
	for {
		v := r.view.Load()
		if v.state != nil {
			switch needed := slices.ContainsFunc(v.state.Profiles, needsNamespaces); {
			case needed && unwatchNamespaces == nil:
				unwatchNamespaces = r.watchNamespaces(ctx)
			case !needed && unwatchNamespaces != nil: // the right may have gone with the need
				unwatchNamespaces()
				unwatchNamespaces = nil
			}
			for _, w := range r.watchProfiles(ctx, v.state.Profiles) {
				_ = r.tasks.await(ctx, w.tried) // if it has stopped, the wait below says so
			}
			if ctx.Err() == nil && !closed(r.ready) {
				status := v.state.Status()
				r.log.Info("Ready", "generation", status.Generation, "notAfter", status.NotAfter, "nextRotation", status.NextRotation)
				close(r.ready)
			}
		}
		if r.tasks.await(ctx, v.changed) != nil {
			return
		}
	}
}

// watchNamespaces follows Namespaces until the function returned is called.
func (r *Rotator) watchNamespaces(ctx context.Context) (stop func()) {
	watchCtx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	r.tasks.run(func(context.Context) {
		defer close(ended)
		defer r.namespaces.forget()
		r.follow(watchCtx, secrets.Ref{Kind: secrets.KindNamespace}, r.namespaces, nil)
	})
	return func() {
		cancel()
		_ = r.tasks.await(ctx, ended) // so that it cannot forget a later watch's list
	}
}

func (r *Rotator) watchProfiles(ctx context.Context, profiles []Profile) map[string]*profileWatch {
	old, current := r.watches.profiles, map[string]*profileWatch{} // only followSettings changes the field
	for _, p := range profiles {
		w := old[p.Name]
		if w == nil {
			w = &profileWatch{r: r, profile: p.Name, tried: make(chan struct{}), ended: make(chan struct{})}
			var watchCtx context.Context
			watchCtx, w.stop = context.WithCancel(ctx)
			defer r.tasks.run(func(context.Context) { w.run(watchCtx) }) // once it knows its namespaces
		}
		w.name(slices.DeleteFunc(slices.Concat(p.Namespaces, r.config.Mint), func(namespace string) bool { return !listed(p, namespace) }))
		current[p.Name] = w
	}
	r.watches.mu.Lock()
	r.watches.profiles = current
	r.watches.mu.Unlock()
	for name, w := range old {
		if current[name] == nil {
			w.stop()
			_ = r.tasks.await(ctx, w.ended) // so that it adds no more entries
			r.inventory.forget(name)
		}
	}
	return current
}

// cover makes sure that a Secret which has just been read or written is watched.
func (ws *watches) cover(k key) {
	ws.mu.Lock()
	w := ws.profiles[k.profile]
	ws.mu.Unlock()
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.narrow != nil {
			w.narrow(k.namespace)
		}
	}
}

func (w *profileWatch) name(namespaces []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.named = namespaces
	if w.narrow != nil {
		for _, namespace := range namespaces {
			w.narrow(namespace)
		}
	}
}

func (w *profileWatch) run(ctx context.Context) {
	defer close(w.ended)
	tried := sync.OnceFunc(func() { close(w.tried) })
	widen := func() {}
	defer func() { widen() }()

	for narrowed := false; ; {
		wide := scope{w.r.inventory, key{profile: w.profile}}
		var refusal error
		w.r.follow(ctx, w.ref(""), &hooked{Watcher: wide, changed: func() {
			widen() // an event, which a right to list alone would not bring
			narrowed, widen = false, func() {}
		}, listed: tried}, func(err error) (giveUp bool) {
			if errors.Is(err, api.ErrForbidden) {
				refusal = err
				return true
			}
			tried()
			return false
		})
		wide.unwatch()
		if refusal != nil && !narrowed {
			w.r.log.Info("Watching Secrets namespace by namespace; one that is not in the profile's list is renewed only after a trigger has reached the leader",
				"profile", w.profile, "because", refusal.Error())
			narrowed, widen = true, w.narrowDown(ctx)
		}
		tried()
		if !sleep(ctx, retryEverywhere) {
			return
		}
	}
}

// narrowDown watches namespace by namespace, until the function returned is called.
func (w *profileWatch) narrowDown(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	watching := map[string]bool{} // under w.mu

	w.mu.Lock()
	defer w.mu.Unlock()
	w.narrow = func(namespace string) {
		if watching[namespace] {
			return
		}
		watching[namespace] = true
		running.Go(func() {
			s := scope{w.r.inventory, key{namespace, w.profile}}
			w.r.follow(ctx, w.ref(namespace), s, func(err error) (giveUp bool) {
				w.mu.Lock()
				defer w.mu.Unlock()
				if errors.Is(err, api.ErrForbidden) {
					s.unwatch()
					if !slices.Contains(w.named, namespace) {
						delete(watching, namespace) // its Role has gone, perhaps with the namespace
						return true
					}
				}
				return false
			})
			s.unwatch()
		})
	}
	for _, namespace := range w.named {
		w.narrow(namespace)
	}
	return func() {
		w.mu.Lock()
		w.narrow = nil
		w.mu.Unlock()
		cancel()
		running.Wait()
	}
}

func (w *profileWatch) ref(namespace string) secrets.Ref {
	return w.r.installation.Secret(namespace, w.profile)
}
