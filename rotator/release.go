package rotator

import (
	"context"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

// Release implements [api.Issuer]. It works also where the profile is no longer
// allowed. A Secret that is kept minted, by Eager or by Mint, comes back.
func (r *Rotator) Release(ctx context.Context, req api.Request) error {
	_, p, err := r.profile(ctx, req)
	if err != nil {
		return r.refuse(ctx, err)
	}
	k := key{req.Namespace, p.Name}
	for {
		f, own := r.fly(k, forRelease, func(ctx context.Context) (outcome, error) { return outcome{}, r.release(ctx, k, forRelease) })
		if err := r.tasks.await(ctx, f.done); err != nil {
			return err
		}
		if own {
			return f.err
		}
	}
}

// release marks the Secret before it deletes it, so that every replica's watch
// can tell this deletion from one to be repaired. For upkeep, it only finishes
// what another release began.
func (r *Rotator) release(ctx context.Context, k key, why purpose) error {
	return r.attempt(ctx, k, why, func() error {
		e, err := r.read(ctx, k)
		switch {
		case err != nil:
			return err
		case why == forUpkeep && (e == nil || e.presence != released):
			return nil
		case e != nil && e.presence == foreign:
			r.inventory.abandon(k)
			return r.errForeign(k)
		case e == nil || e.obj == nil:
			r.inventory.abandon(k)
			return nil
		}

		obj := e.obj
		if e.presence == owned {
			began := time.Now()
			if obj, err = r.mark(ctx, obj); err != nil {
				return err
			}
			r.inventory.learn(k, obj, began, nil)
		}
		began := time.Now()
		if err := r.store.Delete(ctx, obj); err != nil {
			return err
		}
		r.inventory.learn(k, nil, began, nil)
		r.log.Info("Released", "secret", k.namespace+"/"+obj.Name)
		return nil
	})
}

func (r *Rotator) mark(ctx context.Context, obj *secrets.Object) (*secrets.Object, error) {
	if obj.Data == nil { // too large for the inventory, and an update needs it whole
		whole, err := r.store.Get(ctx, obj.Ref())
		if err != nil {
			return nil, err
		}
		if whole.ResourceVersion != obj.ResourceVersion {
			return nil, secrets.ErrConflict
		}
		obj = whole
	}
	return r.store.Put(ctx, obj.AsReleased())
}
