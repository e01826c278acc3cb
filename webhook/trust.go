package webhook

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

// trustKey is the one key of a copy.
const trustKey = "ca.crt"

var errForeignCopy = errors.New("it is somebody else's, and is left alone: delete it to get a copy of the trust bundle")

// trustCopies keeps the bundle in the chosen namespaces, for one term as leader.
type trustCopies struct {
	*Injector
	store    secrets.Store
	named    sets.Set[string]
	selector labels.Selector
	queue    queue[string] // of namespaces

	mu       sync.Mutex
	copies   map[string]seenCopy // by namespace
	watched  sets.Set[string]    // namespaces whose copy is known; "" for all
	selected sets.Set[string]    // nil until namespaces are listed
	failing  sets.Set[secrets.Ref]
}

// A seenCopy is the zero value where there is no ConfigMap.
type seenCopy struct {
	owned   *secrets.Object
	foreign bool
	at      time.Time
}

func newTrustCopies(in *Injector) *trustCopies {
	selector, _ := metav1.LabelSelectorAsSelector(in.config.TrustNamespaceSelector) // New has validated it
	t := &trustCopies{
		Injector: in, store: in.rotator.Store(), named: sets.New(in.config.TrustNamespaces...), selector: selector,
		queue:  newQueue(func(namespace string) string { return namespace }),
		copies: map[string]seenCopy{}, watched: sets.New[string](), failing: sets.New[secrets.Ref](),
	}
	if in.config.TrustNamespaceSelector == nil {
		t.selected = sets.New[string]()
	}
	return t
}

func (t *trustCopies) ref(namespace string) secrets.Ref {
	ref := t.installation.TrustConfigMap()
	ref.Namespace = namespace
	return ref
}

func (t *trustCopies) run(ctx context.Context) {
	defer t.metrics.current.DeleteLabelValues(string(secrets.KindConfigMap), t.ref("").Name)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	bySelector := t.config.TrustNamespaceSelector != nil
	if bySelector {
		tasks.Go(func() { t.follow(ctx, secrets.Ref{Kind: secrets.KindNamespace}, namespaceWatcher{t}) })
	}

	// With Roles alone, the watch over all namespaces gives way to one in each.
	watchEach := sync.OnceFunc(func() {
		for namespace := range t.named {
			tasks.Go(func() { t.follow(ctx, t.ref(namespace), copyWatcher{t, namespace}) })
		}
	})
	tasks.Go(func() {
		secrets.Follow(ctx, t.store, t.ref(""), copyWatcher{t, ""}, func(err error) bool {
			if errors.Is(err, api.ErrForbidden) {
				if watchEach(); !bySelector {
					t.note(t.ref(""), nil)
					return false
				}
			}
			t.note(t.ref(""), err)
			return true
		})
	})
	tasks.Go(func() { t.eachState(ctx, func(*secrets.State) { t.queueAll() }) })
	t.queue.serve(ctx, func(ctx context.Context, namespace string) error {
		err := t.reconcile(ctx, namespace)
		// A conflict means that the watch lags or, if it lasts, that a finalizer is in the way.
		lagging := errors.Is(err, secrets.ErrConflict) || errors.Is(err, secrets.ErrNotFound)
		if !lagging || t.queue.NumRequeues(namespace) >= 4 {
			t.note(t.ref(namespace), err)
		}
		if errors.Is(err, errForeignCopy) || errors.Is(err, errUnwatched) {
			return nil // a watch will say when to try again
		}
		return err
	})
}

func (t *trustCopies) follow(ctx context.Context, match secrets.Ref, w secrets.Watcher) {
	secrets.Follow(ctx, t.store, match, w, func(err error) bool {
		t.note(match, err)
		return true
	})
}

var errUnwatched = errors.New("it is not watched yet")

// note records how the latest attempt at an object or a watch ended.
func (t *trustCopies) note(ref secrets.Ref, err error) {
	if !errors.Is(err, errUnwatched) {
		t.report.failed(ref.String(), "TrustCopyFailed", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failing.Delete(ref); err != nil {
		t.failing.Insert(ref)
	}
	t.metrics.setCurrent(string(secrets.KindConfigMap), t.ref("").Name, t.failing.Len() == 0)
}

func (t *trustCopies) queueAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for namespace := range t.named.Union(t.selected).Union(sets.KeySet(t.copies)) {
		t.queue.Add(namespace)
	}
}

func (t *trustCopies) reconcile(ctx context.Context, namespace string) error {
	if namespace == t.installation.Namespace {
		return nil // that ConfigMap is the mirror of the state, and has the bundle already
	}
	t.mu.Lock()
	seen, wanted := t.copies[namespace], t.named.Has(namespace) || t.selected.Has(namespace)
	known := t.watched.HasAny("", namespace) && (wanted || t.selected != nil)
	t.mu.Unlock()

	switch {
	case !known:
		return errUnwatched
	case !wanted && seen.owned != nil: // left behind, it would outlive a distrust
		return t.store.Delete(ctx, seen.owned)
	case !wanted:
		return nil
	case seen.foreign:
		return errForeignCopy
	case seen.holds(t.stored.known()):
		return nil
	}
	state, err := t.stored.since(ctx, seen.at)
	if err != nil || seen.holds(state) {
		return err
	}
	next := t.installation.Object(t.ref(namespace), trustData(state), seen.owned)
	if _, err := secrets.Replace(ctx, t.store, seen.owned, next); err != nil {
		return fmt.Errorf("copy the trust bundle: %w", err)
	}
	t.report.log.V(1).Info("Copied the trust bundle", "object", t.ref(namespace).String())
	return nil
}

func trustData(state *secrets.State) map[string][]byte {
	return map[string][]byte{trustKey: state.Bundle()}
}

func (c seenCopy) holds(state *secrets.State) bool {
	return c.owned != nil && !c.owned.Immutable && c.owned.SameData(trustData(state))
}
