package webhook

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rotorca/rotorca/secrets"
)

// A copyWatcher follows the ConfigMaps of the copies' name in one namespace, or in all.
type copyWatcher struct {
	*trustCopies
	namespace string
}

func (w copyWatcher) Listed(objects []*secrets.Object, _ time.Time) {
	w.mu.Lock()
	maps.DeleteFunc(w.copies, func(namespace string, _ seenCopy) bool {
		if w.namespace != "" && w.namespace != namespace {
			return false
		}
		w.queue.Add(namespace)
		return true
	})
	for _, obj := range objects {
		w.copies[obj.Namespace] = w.look(obj)
	}
	w.watched.Insert(w.namespace)
	w.mu.Unlock()

	if w.namespace != "" {
		w.queue.Add(w.namespace)
		return
	}
	w.note(w.ref(""), nil)
	w.queueAll()
}

func (w copyWatcher) Changed(obj *secrets.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.copies[obj.Namespace] = w.look(obj)
	w.queue.Add(obj.Namespace)
}

func (w copyWatcher) Deleted(obj *secrets.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.copies, obj.Namespace)
	w.queue.Add(obj.Namespace)
}

func (w copyWatcher) look(obj *secrets.Object) seenCopy {
	if !w.installation.Owns(obj) {
		return seenCopy{foreign: true}
	}
	return seenCopy{owned: obj, at: time.Now()}
}

// A namespaceWatcher follows which namespaces the selector matches.
type namespaceWatcher struct{ *trustCopies }

func (w namespaceWatcher) Listed(objects []*secrets.Object, _ time.Time) {
	selected := sets.New[string]()
	for _, obj := range objects {
		if w.selects(obj) {
			selected.Insert(obj.Name)
		}
	}
	w.mu.Lock()
	for namespace := range w.selected {
		w.queue.Add(namespace)
	}
	w.selected = selected
	w.mu.Unlock()
	w.note(secrets.Ref{Kind: secrets.KindNamespace}, nil)
	w.queueAll()
}

func (w namespaceWatcher) Changed(obj *secrets.Object) { w.set(obj.Name, w.selects(obj)) }

func (w namespaceWatcher) Deleted(obj *secrets.Object) { w.set(obj.Name, false) }

func (w namespaceWatcher) selects(namespace *secrets.Object) bool {
	return namespace.DeletionTimestamp == nil && w.selector.Matches(labels.Set(namespace.Labels))
}

func (w namespaceWatcher) set(namespace string, selected bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.selected.Has(namespace) == selected {
		return
	}
	if w.selected.Delete(namespace); selected {
		w.selected.Insert(namespace)
	}
	w.queue.Add(namespace)
}
