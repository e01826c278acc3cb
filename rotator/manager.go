package rotator

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/rotorca/rotorca/internal/early"
	"github.com/rotorca/rotorca/internal/events"
	"github.com/rotorca/rotorca/secrets"
)

// AddToManager returns a Rotator that starts and stops with mgr, and leads
// whenever mgr does. It keeps watches of its own, restricted by name, and never
// uses the manager's cache.
//
// It adds no readiness check: pass [Rotator.Check] to mgr.AddReadyzCheck for one.
func AddToManager(mgr manager.Manager, config Config) (*Rotator, error) {
	if config.Logger.IsZero() {
		config.Logger = mgr.GetLogger().WithName("rotorca")
	}
	if config.Registerer == nil {
		config.Registerer = ctrlmetrics.Registry
	}
	store, err := secrets.NewKube(mgr.GetConfig())
	if err != nil {
		return nil, err
	}
	r, err := New(store, config)
	if err != nil {
		return nil, err
	}

	err = early.Add(mgr, func(ctx context.Context) (err error) {
		if r.events, err = events.Start(ctx, mgr.GetConfig(), r.installation); err != nil {
			return err
		}
		return r.Start(ctx)
	})
	if err == nil {
		err = mgr.Add(manager.RunnableFunc(r.Lead)) // a plain runnable waits for the election
	}
	if err != nil {
		return nil, fmt.Errorf("add the rotator to the manager: %w", err)
	}
	return r, nil
}
