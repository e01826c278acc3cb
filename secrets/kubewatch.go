package secrets

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// This is not client-go's Reflector, because the rotator needs three things
// that it hides: lists that are never served from a stale cache, the time at
// which each began, and a refusal as soon as it happens.
const (
	pageSize    = 1000
	pageTimeout = time.Minute

	// The API server ends each watch after watchPeriod, and it is resumed. One
	// that outlasts watchTimeout has stalled, and is resumed too.
	watchPeriod  = 30 * time.Second
	watchTimeout = watchPeriod + 5*time.Second

	// maxRefusals is how many 429s and 500s in a row a watch is resumed through,
	// a second apart. A new list would add to the API server's load, and could
	// not tell a Secret that was released meanwhile from one to be repaired.
	maxRefusals = 30
)

// List implements [Store].
func (k *Kube) List(ctx context.Context, match Ref) ([]*Object, error) {
	objects, _, err := k.list(ctx, match)
	return objects, err
}

// Watch implements [Store].
func (k *Kube) Watch(ctx context.Context, match Ref, w Watcher) error {
	began := time.Now()
	objects, version, err := k.list(ctx, match)
	if err != nil {
		return err
	}
	w.Listed(objects, began)
	for refusals := 0; ; {
		version, err = k.watchFrom(ctx, match, version, w)
		switch {
		case err == nil:
			refusals = 0
		case refusals < maxRefusals && (apierrors.IsTooManyRequests(err) || apierrors.IsInternalError(err)):
			refusals++
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		default:
			return classify("watch", match, err)
		}
	}
}

func (k *Kube) list(ctx context.Context, match Ref) (objects []*Object, version string, err error) {
	options := listOptions(match)
	options.Limit = pageSize
	for {
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := k.request(http.MethodGet, match).VersionedParams(&options, scheme.ParameterCodec).Do(pageCtx).Get()
		cancel()
		if err != nil {
			return nil, "", classify("list", match, err)
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			obj, err := fromKube(item)
			objects = append(objects, obj)
			return err
		})
		list, listErr := meta.ListAccessor(page)
		if err = errors.Join(err, listErr); err != nil {
			return nil, "", classify("list", match, err)
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return objects, list.GetResourceVersion(), nil
		}
	}
}

// watchFrom runs one watch request, and returns the version to resume from.
func (k *Kube) watchFrom(ctx context.Context, match Ref, version string, w Watcher) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	options := listOptions(match)
	options.Watch, options.AllowWatchBookmarks = true, true
	options.ResourceVersion, options.TimeoutSeconds = version, new(int64(watchPeriod.Seconds()))
	began := time.Now()
	stream, err := k.request(http.MethodGet, match).VersionedParams(&options, scheme.ParameterCodec).Watch(ctx)
	if err != nil {
		return version, err
	}
	defer stream.Stop()

	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				break
			}
			return version, apierrors.FromObject(event.Object)
		}
		obj, err := fromKube(event.Object)
		if err != nil {
			return version, err
		}
		version = obj.ResourceVersion
		switch event.Type {
		case watch.Added, watch.Modified:
			w.Changed(obj)
		case watch.Deleted:
			w.Deleted(obj)
		}
	}
	if time.Since(began) < time.Second {
		return version, errors.New("the connection closed at once")
	}
	return version, nil
}

func listOptions(match Ref) metav1.ListOptions {
	switch {
	case match.Name != "":
		return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", match.Name).String()}
	case match.Kind == KindNamespace:
		return metav1.ListOptions{}
	}
	return metav1.ListOptions{LabelSelector: managedByLabel + "=" + managedByValue}
}
