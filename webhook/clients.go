package webhook

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

const (
	// requestTimeout bounds one request, or one page of a list.
	requestTimeout = 15 * time.Second
	// pageSize bounds how many of other people's objects are in memory at once.
	pageSize = 250
	// requestRate is how many requests each client may make in a second.
	requestRate = 100

	// livePods selects the pods that run, or are about to.
	livePods = "status.phase!=Succeeded,status.phase!=Failed"
)

// clients need no discovery and no scheme. Each has its own rate limit, so that
// no amount of work on pods delays a caBundle.
type clients struct {
	config    *rest.Config
	targets   dynamic.Interface
	workloads dynamic.Interface
	metadata  metadata.Interface
	core      corev1client.CoreV1Interface
}

func newClients(config *rest.Config) (*clients, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.RateLimiter = requestRate, requestRate, nil
	config.UserAgent = "rotorca"
	c := &clients{config: config}
	var errs [4]error
	c.targets, errs[0] = dynamic.NewForConfig(config)
	c.workloads, errs[1] = dynamic.NewForConfig(config)
	c.metadata, errs[2] = metadata.NewForConfig(config)
	c.core, errs[3] = corev1client.NewForConfig(config)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("connect to the API server: %w", err)
	}
	return c, nil
}

// A lister is the List method of any client.
type lister[L runtime.Object] func(context.Context, metav1.ListOptions) (L, error)

// listEach visits the objects a page at a time, and returns the list's version.
// Unlike client-go's pager it reads no page ahead, and never falls back to
// fetching them all at once.
func listEach[L runtime.Object](ctx context.Context, list lister[L], options metav1.ListOptions, visit func(runtime.Object)) (string, error) {
	options.Limit = pageSize
	for {
		pageCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := list(pageCtx, options)
		cancel()
		if err != nil {
			return "", err
		}
		header, err := meta.ListAccessor(page)
		if err == nil {
			err = meta.EachListItem(page, func(obj runtime.Object) error { visit(obj); return nil })
		}
		if err != nil {
			return "", err
		}
		if options.Continue = header.GetContinue(); options.Continue == "" {
			return header.GetResourceVersion(), nil
		}
	}
}
