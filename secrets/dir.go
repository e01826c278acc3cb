package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rotorca/rotorca/api"
)

// Dir is a [Store] in a directory that is private to its user, and that several
// processes may share. An object is DIR/<namespace>/<name>/, with a file for
// each key; every other entry there starts with a dot. Every namespace exists,
// and has only the label kubernetes.io/metadata.name.
type Dir struct{ root string }

// NewDir returns the Store in a directory, which is made at the first write.
func NewDir(path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("the store's directory is not named")
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(root); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("the store %q is not a directory", path)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the store: %w", err)
	}
	return &Dir{root: root}, nil
}

// Get implements [Store].
func (d *Dir) Get(_ context.Context, ref Ref) (*Object, error) {
	path, err := d.path(ref)
	if err != nil {
		return nil, err
	}
	if ref.Kind == KindNamespace {
		labels := map[string]string{corev1.LabelMetadataName: ref.Name}
		return &Object{Kind: ref.Kind, ObjectMeta: metav1.ObjectMeta{Name: ref.Name, Labels: labels, ResourceVersion: "1"}}, nil
	}
	obj, err := readObject(path, ref)
	return obj, classifyFile("read", ref, err)
}

// List implements [Store].
func (d *Dir) List(ctx context.Context, match Ref) ([]*Object, error) {
	refs, err := d.candidates(match)
	if err != nil {
		return nil, classifyFile("list", match, err)
	}
	var objects []*Object
	for _, ref := range refs {
		obj, err := d.Get(ctx, ref)
		switch {
		case errors.Is(err, ErrNotFound), errors.Is(err, syscall.ENOTDIR): // a stray file is no object
		case err != nil:
			return nil, err
		case obj.Kind != match.Kind:
		case match.Name != "" || match.Kind == KindNamespace || obj.Labels[managedByLabel] == managedByValue:
			objects = append(objects, obj)
		}
	}
	return objects, nil
}

// Put implements [Store].
func (d *Dir) Put(ctx context.Context, obj *Object) (*Object, error) {
	if size := obj.size(); size > corev1.MaxSecretSize {
		return nil, fmt.Errorf("%w: %s has %d bytes, and the limit is %d", api.ErrInvalidRequest, obj.Ref(), size, corev1.MaxSecretSize)
	}
	for key := range obj.Data {
		if len(validation.IsConfigMapKey(key)) > 0 || strings.HasPrefix(key, ".") {
			return nil, fmt.Errorf("%w: %s: key %.70q cannot be a file's name", api.ErrInvalidRequest, obj.Ref(), key)
		}
	}
	stored := *obj
	err := d.swap(ctx, "write", obj, func(path string) error {
		// The time keeps versions rising across a deletion.
		stored.ResourceVersion = fmt.Sprint(max(obj.Version()+1, uint64(time.Now().UnixNano())))
		return writeObject(path, &stored)
	})
	if err != nil {
		return nil, err
	}
	return &stored, nil
}

// Delete implements [Store].
func (d *Dir) Delete(ctx context.Context, obj *Object) error {
	return d.swap(ctx, "delete", obj, func(path string) error {
		if obj.ResourceVersion == "" { // which only an absent object matches
			return fs.ErrNotExist
		}
		return deleteObject(path, obj)
	})
}

// swap calls change with the object locked, if it still has obj's version.
func (d *Dir) swap(ctx context.Context, verb string, obj *Object, change func(path string) error) error {
	ref := obj.Ref()
	path, err := d.path(ref)
	if err = cmp.Or(ref.writable(), err); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	unlock, err := lock(ctx, sibling(path, "lock"), 2*time.Millisecond)
	if err != nil {
		return classifyFile("lock", ref, err)
	}
	defer unlock()

	current, err := readObject(path, ref)
	switch {
	case err == nil && current.ResourceVersion != obj.ResourceVersion:
		return fmt.Errorf("%w: %s %s: it has changed", ErrConflict, verb, ref)
	case err == nil, errors.Is(err, fs.ErrNotExist) && obj.ResourceVersion == "":
		err = change(path)
	}
	return classifyFile(verb, ref, err)
}

// Campaign waits until this process is the installation's only leader, which it
// stays until it calls resign or exits.
func (d *Dir) Campaign(ctx context.Context, installation Installation) (resign func(), err error) {
	path, err := d.path(installation.CASecret())
	if err != nil {
		return nil, err
	}
	resign, err = lock(ctx, sibling(path, "leader"), 100*time.Millisecond)
	return resign, classifyFile("lock", installation.CASecret(), err)
}

func lock(ctx context.Context, path string, retry time.Duration) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return nil, err
	}
	file := flock.New(path)
	if _, err := file.TryLockContext(ctx, retry); err != nil {
		return nil, err
	}
	return func() { _ = file.Unlock() }, nil // closing the file unlocks it in any case
}

// path returns an object's directory. No valid name can lead out of the root.
func (d *Dir) path(ref Ref) (string, error) {
	if ref.Kind == KindNamespace {
		ref = Ref{Kind: KindNamespace, Namespace: ref.Name}
	}
	err := validateLabel("namespace", ref.Namespace)
	if err == nil && ref.Kind != KindNamespace && len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		err = fmt.Errorf("%.70q is not the name of a %s", ref.Name, ref.Kind)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", api.ErrInvalidRequest, err)
	}
	return filepath.Join(d.root, ref.Namespace, ref.Name), nil
}

// candidates returns the names under which matching objects may be stored.
func (d *Dir) candidates(match Ref) ([]Ref, error) {
	if match.Kind == KindNamespace {
		match.Namespace = match.Name
	}
	namespaces, err := children(d.root, match.Namespace)
	if err != nil {
		return nil, err
	}
	var refs []Ref
	for _, namespace := range namespaces {
		if validateLabel("namespace", namespace) != nil {
			continue
		}
		if match.Kind == KindNamespace {
			refs = append(refs, Ref{Kind: KindNamespace, Name: namespace})
			continue
		}
		names, err := children(filepath.Join(d.root, namespace), match.Name)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			refs = append(refs, Ref{match.Kind, namespace, name})
		}
	}
	return refs, nil
}

// children returns the directories in dir that could be objects or namespaces,
// or just the one that is asked for.
func children(dir, only string) ([]string, error) {
	if only != "" {
		return []string{only}, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && len(validation.IsDNS1123Subdomain(entry.Name())) == 0 {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

func classifyFile(verb string, ref Ref, err error) error {
	var kind error
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w", ref, ErrNotFound)
	case errors.Is(err, fs.ErrPermission):
		kind = api.ErrForbidden
	default:
		kind = api.ErrUnavailable
	}
	return fmt.Errorf("%w: %s %s: %w", kind, verb, ref, err)
}

// Watch implements [Store] by polling: four times a second, or less often if
// that would take over a twentieth of a core. If match has no Name, a deletion
// shows only as an absence from the next list.
func (d *Dir) Watch(ctx context.Context, match Ref, w Watcher) error {
	reported := map[Ref]string{} // the version of each deletion that w knows of
	for first := true; ; first = false {
		began := time.Now()
		objects, err := d.List(ctx, match)
		if err != nil {
			return err
		}
		refs, err := d.candidates(match)
		if err != nil {
			return classifyFile("list", match, err)
		}
		for _, ref := range refs {
			gone, err := readTombstone(filepath.Join(d.root, ref.Namespace, ref.Name), ref)
			if err == nil && reported[ref] != gone.ResourceVersion {
				if reported[ref] = gone.ResourceVersion; !first {
					w.Deleted(gone)
					// The list may be from just before the deletion.
					objects = slices.DeleteFunc(objects, func(obj *Object) bool { return obj.Ref() == ref && obj.Version() <= gone.Version() })
				}
			}
		}
		w.Listed(objects, began)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(250*time.Millisecond, 20*time.Since(began)), 5*time.Second)):
		}
	}
}
