package rotator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

// namespaces knows where a profile may be issued. It is the [secrets.Watcher]
// for Namespaces, which are watched only while a profile needs them.
type namespaces struct {
	store   secrets.Store
	changed func(name string)

	mu    sync.RWMutex
	known map[string]namespace // nil until listed
}

type namespace struct {
	labels      map[string]string
	terminating bool
}

func needsNamespaces(p Profile) bool {
	return p.NamespaceSelector != nil || p.Eager && p.Namespaces == nil
}

// listed reports whether the profile's list, if it has one, holds the namespace.
func listed(p Profile, name string) bool {
	return p.Namespaces == nil || slices.Contains(p.Namespaces, name)
}

// check returns an error unless p may be issued in the namespace. It asks the
// store before it refuses by selector, since the labels may just have changed.
func (n *namespaces) check(ctx context.Context, p Profile, name string) error {
	if !listed(p, name) {
		return fmt.Errorf("%w: namespace %q is not among the namespaces of profile %q", api.ErrNamespaceNotAllowed, name, p.Name)
	}
	if p.NamespaceSelector == nil || n.allows(p, name) {
		return nil
	}
	obj, err := n.store.Get(ctx, secrets.Ref{Kind: secrets.KindNamespace, Name: name})
	switch {
	case errors.Is(err, secrets.ErrNotFound):
		return fmt.Errorf("%w: %w", api.ErrNamespaceNotFound, err)
	case err != nil:
		return err
	case !p.Allows(name, obj.Labels):
		return fmt.Errorf("%w: the labels of namespace %q do not match the namespaceSelector of profile %q", api.ErrNamespaceNotAllowed, name, p.Name)
	}
	return nil
}

// allows reports whether p may be issued in the namespace, as far as the watch knows.
func (n *namespaces) allows(p Profile, name string) bool {
	if p.NamespaceSelector == nil {
		return listed(p, name)
	}
	ns, ok := n.get(name)
	return ok && p.Allows(name, ns.labels)
}

// rulesOut reports whether p is known not to be allowed in the namespace.
func (n *namespaces) rulesOut(p Profile, name string) bool {
	n.mu.RLock()
	blind := n.known == nil
	n.mu.RUnlock()
	return !listed(p, name) || !blind && !n.allows(p, name)
}

// live reports whether the watch knows of the namespace, and not of its end.
func (n *namespaces) live(name string) bool {
	ns, ok := n.get(name)
	return ok && !ns.terminating
}

func (n *namespaces) get(name string) (namespace, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	ns, ok := n.known[name]
	return ns, ok
}

func (n *namespaces) names() []string {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Keys(n.known))
}

// forget drops what an ended watch has seen, which would only grow stale.
func (n *namespaces) forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.known = nil
}

func (n *namespaces) Listed(objects []*secrets.Object, _ time.Time) {
	known := make(map[string]namespace, len(objects))
	for _, obj := range objects {
		known[obj.Name] = namespace{obj.Labels, obj.DeletionTimestamp != nil}
	}
	n.mu.Lock()
	old := n.known
	n.known = known
	n.mu.Unlock()
	for _, obj := range objects {
		if was, ok := old[obj.Name]; !ok || !maps.Equal(was.labels, obj.Labels) {
			n.changed(obj.Name)
		}
	}
}

func (n *namespaces) Changed(obj *secrets.Object) {
	n.mu.Lock()
	n.known[obj.Name] = namespace{obj.Labels, obj.DeletionTimestamp != nil}
	n.mu.Unlock()
	n.changed(obj.Name)
}

func (n *namespaces) Deleted(obj *secrets.Object) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.known, obj.Name)
}
