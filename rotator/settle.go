package rotator

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

var errRootTooShort = fmt.Errorf("%w: the root expires too soon to give that MinValidity: check that there is a leader to rotate it", api.ErrCAUnusable)

// An outcome is a Secret that is in order, and what it was judged by.
type outcome struct {
	entry   *entry
	terms   *terms
	profile Profile
}

// settle puts one Secret in order. For upkeep it may instead find that the
// Secret is no longer wanted, and return a zero outcome.
func (r *Rotator) settle(ctx context.Context, k key, why purpose, minValidity time.Duration) (outcome, error) {
	e, watched := r.inventory.get(k)
	// The cache is believed unless it would be the only ground for a refusal.
	reread := !watched || e != nil && e.presence == foreign
	var o outcome
	err := r.attempt(ctx, k, why, func() (err error) {
		if reread {
			if e, err = r.read(ctx, k); err != nil {
				return err
			}
		}
		reread = true // after any failure, even a lost answer, the write may have happened
		o, err = r.mend(ctx, k, e, why, minValidity)
		return err
	})
	if err == nil && !watched {
		r.watches.cover(k)
	}
	return o, err
}

// attempt calls try again if it loses a race, and for a waiting caller also if
// the store is unavailable. Upkeep has a backoff of its own for that.
func (r *Rotator) attempt(ctx context.Context, k key, why purpose, try func() error) error {
	const attempts = 5
	for n := 1; ; n++ {
		err := try()
		r.pacer.heed(err)
		switch {
		case lostRace(err) && n == attempts:
			return fmt.Errorf("%w: %s keeps changing, or a finalizer holds it: %w", api.ErrUnavailable, r.ref(k), err)
		case lostRace(err):
		case errors.Is(err, api.ErrUnavailable) && why != forUpkeep && n < attempts && sleep(ctx, backoff(n, time.Second)):
		default:
			return err
		}
	}
}

// read returns the stored Secret's entry, which is nil if there never was one.
func (r *Rotator) read(ctx context.Context, k key) (*entry, error) {
	began := time.Now()
	obj, err := r.store.Get(ctx, r.ref(k))
	if err != nil && !errors.Is(err, secrets.ErrNotFound) {
		return nil, err
	}
	return r.inventory.learn(k, obj, began, nil), nil
}

// mend writes the Secret, once, if e is not in order.
func (r *Rotator) mend(ctx context.Context, k key, e *entry, why purpose, minValidity time.Duration) (outcome, error) {
	for {
		v, now := r.view.Load(), r.now()
		p, err := v.state.Profile(k.profile)
		if err != nil {
			return outcome{}, err
		}
		cause := e.need(v.terms, p, minValidity, now)
		switch {
		case cause == "":
			return outcome{e, v.terms, p}, nil
		case why == forUpkeep && !r.keeps(k, e, p):
			return outcome{}, nil
		case e != nil && e.presence == foreign:
			return outcome{}, r.errForeign(k)
		case cause != ca.Missing && !routine(cause) && v.confirmedAt.Before(e.seenAt):
			// What looks wrong may be the work of a replica with a later CA.
			if _, err := r.confirm(ctx, time.Now()); err != nil {
				return outcome{}, err
			}
			continue
		}

		if err := r.namespaces.check(ctx, p, k.namespace); err != nil {
			return outcome{}, err
		}
		signing, now, err := r.signingView(ctx)
		switch {
		case err != nil:
			return outcome{}, err
		case signing.terms != v.terms:
			continue
		case v.terms.signer().NotAfter.Sub(now) < minValidity:
			return outcome{}, errRootTooShort
		}
		e, err = r.write(ctx, signing, k, p, e, cause, now)
		return outcome{e, v.terms, p}, err
	}
}

func (r *Rotator) write(ctx context.Context, v *view, k key, p Profile, e *entry, cause ca.Cause, now time.Time) (*entry, error) {
	var old *secrets.Object
	if e != nil {
		old = e.obj
	}
	obj, finding, err := v.state.Mint(k.namespace, p, old, now)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	stored, err := secrets.Replace(ctx, r.store, old, obj)
	if err != nil {
		return nil, err
	}
	if !r.installation.Owns(stored) || !stored.SameData(obj.Data) {
		r.inventory.learn(k, stored, began, nil)
		return nil, fmt.Errorf("%w: an admission webhook or policy changed %s as it was written: exempt it", api.ErrForbidden, obj.Ref())
	}

	r.metrics.issuances.WithLabelValues(p.Name, string(cause)).Inc()
	r.log.Info("Issued", "secret", k.namespace+"/"+obj.Name, "reason", string(cause),
		"notAfter", finding.NotAfter, "renewAt", finding.RenewAt.Truncate(time.Second))
	if e != nil && e.wanted && e.version != 0 && (cause == ca.Missing || cause == ca.Damaged) {
		r.events.Record(corev1.EventTypeNormal, obj.Ref().String(), "Repaired", fmt.Sprintf("Issued %s anew (%s)", obj.Ref(), cause))
	}
	return r.inventory.learn(k, stored, began, &verdict{Finding: finding, under: v.terms, soundUnder: v.terms}), nil
}

// report tells the log, an Event and a metric of a flight's failure, and returns
// it with a Reason.
func (r *Rotator) report(k key, why purpose, err error) error {
	if api.ReasonOf(err) == "" {
		err = fmt.Errorf("%w: %s: no answer within %s: %s", api.ErrUnavailable, r.ref(k), flightTimeout, err.Error())
	}
	if errors.Is(err, api.ErrNamespaceNotFound) || errors.Is(err, api.ErrNamespaceTerminating) {
		if p, _ := r.view.Load().state.Profile(k.profile); !r.unbidden(k.namespace, p) {
			r.inventory.abandon(k)
			if why == forUpkeep {
				return err // a Secret went with its namespace, as they all do
			}
		}
	}
	reason := r.metrics.failed(err)
	r.log.Error(err, "Cannot keep a Secret", "secret", k.namespace+"/"+r.ref(k).Name)
	r.events.Record(corev1.EventTypeWarning, r.ref(k).String(), reason, err.Error())
	return err
}

func (r *Rotator) errForeign(k key) error {
	return fmt.Errorf("%w: %s is not marked as belonging to installation %s, so it is left alone: delete it, or use another name",
		api.ErrForeignSecret, r.ref(k), r.installation)
}

func (r *Rotator) ref(k key) secrets.Ref { return r.installation.Secret(k.namespace, k.profile) }
