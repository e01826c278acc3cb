// Package early runs work in a controller manager before its caches have synced.
package early

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Add has the manager call run on every replica, alongside its caches.
//
// An ordinary runnable starts once the caches have synced, but a cache of a
// converted resource cannot sync until the conversion webhook has its
// certificate. Work that is added here also stops after the controllers that
// depend on it.
func Add(mgr manager.Manager, run func(context.Context) error) error {
	return mgr.Add(runnable(run))
}

type runnable func(context.Context) error

func (r runnable) Start(ctx context.Context) error { return r(ctx) }

// GetCache is how the manager recognizes a runnable as a cache.
func (runnable) GetCache() cache.Cache { return synced{} }

// synced never keeps the manager waiting. The manager calls no other method.
type synced struct{ cache.Cache }

func (synced) WaitForCacheSync(context.Context) bool { return true }
