package rotator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

// A keeper reads and writes the CA Secret and the trust ConfigMap, for followCA.
type keeper struct {
	*Rotator
	// held is the latest State that it has seen stored, as the object stored.
	held stored
	// heldAt is when it last saw that, and lostAt when it then found no trace of a CA.
	heldAt, lostAt time.Time

	skew time.Duration
	// stuck is why the latest step that was due could not be stored, or nil.
	stuck error
}

// sync brings the stored CA up to date, as far as this replica may, and returns
// it. It returns both a State and an error if the State is stored and usable, but
// the next step or the ConfigMap could not be written.
func (k *keeper) sync(ctx context.Context) (*secrets.State, error) {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		state, err := k.syncOnce(ctx)
		if !lostRace(err) {
			return state, err
		}
		if attempt == attempts {
			return state, fmt.Errorf("%w: the stored CA keeps changing: %w", api.ErrUnavailable, err)
		}
	}
}

func (k *keeper) syncOnce(ctx context.Context) (*secrets.State, error) {
	// The ConfigMap is written last, and so read first: if it is ahead of the
	// Secret, the Secret has been rolled back.
	mirror, err := k.read(ctx, k.installation.TrustConfigMap())
	if err != nil {
		return nil, err
	}
	secret, err := k.read(ctx, k.installation.CASecret())
	if err != nil {
		return nil, err
	}
	if err := k.checkClock(); err != nil {
		return nil, err
	}
	if k.held.state != nil && mirror.state != nil && mirror.state.Authority.Epoch > k.held.state.Authority.Epoch {
		k.held = stored{} // it has a distrusted root, so it must never be restored
	}

	remedy, err := diagnose(k.installation, k.held.state, secret, mirror)
	if remedy == create || remedy == restore {
		if err := k.recheck(ctx, mirror); err != nil {
			return nil, err
		}
	}
	switch remedy {
	case refuse:
		return nil, err
	case adopt:
		k.adopt(secret)
	case create:
		err = k.create(ctx, secret.obj)
	case restore:
		if err = k.giveWay(secret, mirror); err == nil {
			err = k.restore(ctx, secret.obj)
		}
	}
	if err != nil {
		return nil, err
	}
	k.heldAt, k.lostAt = time.Now(), time.Time{}

	// A rotation that cannot be stored must not stop renewals as well.
	if k.stuck = k.advance(ctx); lostRace(k.stuck) {
		return nil, k.stuck
	}
	if err := k.validate(k.held.state); err != nil {
		return nil, cmp.Or(k.stuck, err)
	}
	if k.Leading() || mirror.obj == nil || k.held.obj != secret.obj {
		err = k.mirror(ctx, mirror)
	}
	return k.held.state, cmp.Or(k.stuck, err)
}

// read fails only if the store did. An object that is missing or unreadable is an answer.
func (k *keeper) read(ctx context.Context, ref secrets.Ref) (stored, error) {
	state, obj, err := k.installation.Read(ctx, k.store, ref)
	switch {
	case err == nil, errors.Is(err, secrets.ErrNotFound):
		return stored{state: state, obj: obj}, nil
	case obj != nil:
		return stored{obj: obj, unreadable: err}, nil
	}
	return stored{}, err
}

// recheck fails as a lost race if the ConfigMap has changed since it was read. The
// swap cannot guard a Secret that is gone, and while that was being read another
// replica may have made a CA, or distrusted the one that is held.
func (k *keeper) recheck(ctx context.Context, mirror stored) error {
	again, err := k.read(ctx, k.installation.TrustConfigMap())
	if err == nil && again.version() != mirror.version() {
		err = fmt.Errorf("%w: %s has changed", secrets.ErrConflict, k.installation.TrustConfigMap())
	}
	return err
}

// checkClock refuses to go on with a clock that is further from the API server's
// than backdating allows for: it would sign leaves that nobody accepts, or find
// a good CA expired.
func (k *keeper) checkClock() error {
	server, ok := k.store.(interface{ Now() time.Time })
	if !ok || server.Now().IsZero() {
		return nil
	}
	if k.skew = k.now().Round(0).Sub(server.Now()); k.skew.Abs() <= ca.Backdate {
		return nil
	}
	direction := "ahead of"
	if k.skew < 0 {
		direction = "behind"
	}
	return fmt.Errorf("%w: this replica's clock is %s %s the API server's, and the limit is %s: it signs and changes nothing until the clock is set right",
		api.ErrClockSkew, k.skew.Abs().Round(time.Minute), direction, ca.Backdate)
}

func (k *keeper) adopt(secret stored) {
	if k.held.state == nil && secret.state.TrustDomain != k.config.TrustDomain {
		k.log.Info("Keeping the trust domain of the first start", "stored", secret.state.TrustDomain, "configured", k.config.TrustDomain)
	}
	if k.held.state != nil && k.held.obj.SameData(secret.obj.Data) {
		secret.state = k.held.state // the same pointer, so that nobody is told of a change
	}
	k.held = secret
}

func (k *keeper) create(ctx context.Context, old *secrets.Object) error {
	authority, err := ca.New(k.installation.Name, k.settings.Policy(), k.now())
	if err != nil {
		return fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	state, err := secrets.NewState(k.installation, k.config.TrustDomain, k.settings, authority)
	if err != nil {
		return fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	if err := k.put(ctx, state, old); err != nil {
		return err
	}
	k.announce(corev1.EventTypeNormal, "CACreated", "Created the CA", "FirstStart")
	return nil
}

// giveWay holds up a restore by a replica that has been out of touch, if nothing
// is left to show whether it missed a distrust. Each one that is in touch looks
// within the wait, and so restores first.
func (k *keeper) giveWay(secret, mirror stored) error {
	wait := k.held.state.Policy().MaxStaleness() / 2
	if secret.state != nil || mirror.state != nil || time.Since(k.heldAt) < wait {
		return nil
	}
	if k.lostAt.IsZero() {
		k.lostAt = time.Now()
	}
	if time.Since(k.lostAt) >= wait {
		return nil
	}
	return fmt.Errorf("%w: %s and %s are gone, and this replica's copy may be out of date: it restores them after %s, unless another does",
		api.ErrCAUnusable, k.installation.CASecret(), k.installation.TrustConfigMap(), wait)
}

func (k *keeper) restore(ctx context.Context, old *secrets.Object) error {
	if err := k.put(ctx, k.held.state, old); err != nil {
		return err
	}
	reason := "RolledBack"
	if old == nil {
		reason = "Deleted"
	} else if old.Empty() {
		reason = "Emptied"
	}
	k.announce(corev1.EventTypeWarning, "CARestored", "Restored the CA Secret from memory", reason)
	return nil
}

// advance takes every step that is due, with one write each.
func (k *keeper) advance(ctx context.Context) error {
	for {
		state, leading, now := k.held.state, k.Leading(), k.now()
		settings, authority := state.Settings, state.Authority
		// The limit is for two replicas that disagree, with no election between them.
		reconfigure := leading && !settings.Equal(k.settings) && k.reconfigure.Allow()
		if reconfigure {
			settings = k.settings
		}

		// A longer lifetime is always the first step, so it is stored with its settings.
		step := authority.Next(settings.Policy(), now)
		due := step.Due(now) && (leading || step.Action == ca.ActionReplace)
		if !due && !reconfigure {
			return nil
		}
		if due {
			var err error
			if authority, err = authority.Apply(step, settings.Policy(), now); err != nil {
				return fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
			}
		}
		next := state.Next(settings, authority)
		if step.Action == ca.ActionRotate || step.Action == ca.ActionReplace {
			if err := k.validate(next); err != nil {
				return err
			}
		}
		if err := k.put(ctx, next, k.held.obj); err != nil {
			return err
		}
		if reconfigure {
			k.announce(corev1.EventTypeNormal, "Reconfigured", "Stored new settings", "ConfigurationChanged")
		}
		if due {
			k.announceStep(step, state)
		}
	}
}

func (k *keeper) validate(state *secrets.State) error {
	if err := state.Authority.Validate(state.TrustDomain, k.now()); err != nil {
		return fmt.Errorf("%w: %s: %w", api.ErrCAUnusable, k.installation.CASecret(), err)
	}
	return nil
}

// put stores state in the place of old. Unlike a tenant's Secret, the CA's is
// never deleted to make way.
func (k *keeper) put(ctx context.Context, state *secrets.State, old *secrets.Object) error {
	obj, err := state.Encode(secrets.KindSecret, old)
	if err != nil {
		return fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	if obj, err = k.store.Put(ctx, obj); errors.Is(err, api.ErrNamespaceNotFound) || errors.Is(err, api.ErrNamespaceTerminating) {
		// A caller must not take this for its tenant's namespace.
		return fmt.Errorf("%w: rotorca's own namespace cannot hold the CA: %s", api.ErrCAUnusable, err.Error())
	} else if err != nil {
		return err
	}
	k.held = stored{state: state, obj: obj}
	return nil
}

func (k *keeper) mirror(ctx context.Context, old stored) error {
	if old.unreadable != nil && !k.installation.Owns(old.obj) {
		return fmt.Errorf("%w: %s is not rotorca's, so it is left alone: delete it, or choose another name", api.ErrForeignSecret, old.obj.Ref())
	}
	obj, err := k.held.state.Encode(secrets.KindConfigMap, old.obj)
	if err != nil {
		return fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	if was, is := old.state, k.held.state; was == nil || was.Authority.Epoch != is.Authority.Epoch {
		obj.SetChangedAt(time.Time{})
	} else if was.Revision != is.Revision {
		obj.SetChangedAt(k.now())
	}
	if old.obj == nil || !old.obj.SameData(obj.Data) || !k.installation.Owns(old.obj) {
		_, err = k.store.Put(ctx, obj)
	}
	return err
}

// lostRace reports whether a write failed because its object had changed.
func lostRace(err error) bool {
	return errors.Is(err, secrets.ErrConflict) || errors.Is(err, secrets.ErrNotFound)
}
