package webhook

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// The API server ends each watch after watchPeriod, and it is resumed. One that
// outlasts watchTimeout has stalled, and is resumed too.
const (
	watchPeriod  = time.Minute
	watchTimeout = watchPeriod + 5*time.Second
)

// A follower lists and watches objects. It is not an informer, because it keeps
// none of them, not even during a list, and tells of a refusal when it happens.
type follower[L runtime.Object] struct {
	list  lister[L]
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// fieldSelector picks the objects. Empty means all.
	fieldSelector string

	// seen gets each object of a list, and each later change.
	seen func(obj runtime.Object, deleted bool)
	// listed is told how many objects a whole list had.
	listed func(count int)
	// failed gets each failure, and says whether to start again.
	failed func(error) (retry bool)
}

// run calls the follower's functions, one at a time, until ctx ends.
func (f follower[L]) run(ctx context.Context) {
	fresh := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 5 * time.Second}
	for backoff := fresh; ctx.Err() == nil; sleep(ctx, backoff.Step()) {
		began := time.Now()
		err := f.listAndWatch(ctx)
		routine := apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
		if ctx.Err() != nil || !routine && !f.failed(err) {
			return
		}
		if time.Since(began) > 2*fresh.Cap {
			backoff = fresh
		}
	}
}

func (f follower[L]) listAndWatch(ctx context.Context) error {
	count := 0
	version, err := listEach(ctx, f.list, metav1.ListOptions{FieldSelector: f.fieldSelector}, func(obj runtime.Object) {
		count++
		f.seen(obj, false)
	})
	if err == nil {
		f.listed(count)
	}
	for err == nil {
		version, err = f.watchFrom(ctx, version)
	}
	return err
}

// watchFrom runs one watch request, and returns the version to resume from.
func (f follower[L]) watchFrom(ctx context.Context, version string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	began := time.Now()
	stream, err := f.watch(ctx, metav1.ListOptions{
		FieldSelector: f.fieldSelector, ResourceVersion: version,
		AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchPeriod.Seconds())),
	})
	if err != nil {
		return "", err
	}
	defer stream.Stop()

	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				break
			}
			return "", apierrors.FromObject(event.Object)
		}
		header, err := meta.Accessor(event.Object)
		if err != nil {
			return "", err
		}
		version = header.GetResourceVersion()
		if event.Type != watch.Bookmark {
			f.seen(event.Object, event.Type == watch.Deleted)
		}
	}
	if time.Since(began) < time.Second {
		return "", errors.New("the watch closed at once")
	}
	return version, nil
}
