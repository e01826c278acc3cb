package rotator

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/internal/duration"
)

// Ensure implements [api.Issuer]. It makes no request of the store if the
// Secret is in order, and one if it has to be minted or renewed.
//
// If a renewal fails while the Secret still works, Ensure returns that Secret.
// The failure shows in the log, an Event and a metric.
func (r *Rotator) Ensure(ctx context.Context, req api.Request) (api.Result, error) {
	o, err := r.ensure(ctx, req)
	if err != nil {
		return api.Result{}, err
	}
	state, verdict := o.terms.state, o.entry.judge(o.terms, o.profile)
	leaf := state.Leaf(req.Namespace, o.profile)
	return api.Result{
		Namespace: req.Namespace, Profile: o.profile.Name, SecretName: o.entry.obj.Name,
		NotAfter: verdict.NotAfter, Revision: verdict.Revision, Epoch: state.Authority.Epoch,
		Identity: leaf.Identity, DNSNames: leaf.DNSNames,
		Operator: operatorSource{r, key{req.Namespace, o.profile.Name}},
	}, nil
}

// Secret is [Rotator.Ensure] for a caller that wants its own copy of the Secret.
func (r *Rotator) Secret(ctx context.Context, req api.Request) (*corev1.Secret, error) {
	o, err := r.ensure(ctx, req)
	if err != nil {
		return nil, err
	}
	return o.entry.obj.Secret(), nil
}

func (r *Rotator) ensure(ctx context.Context, req api.Request) (outcome, error) {
	called := time.Now()
	defer observeSince(r.metrics.namespaceLatency, called)
	for {
		v, p, err := r.resolve(ctx, req)
		if err != nil {
			return outcome{}, r.refuse(ctx, err)
		}
		k := key{req.Namespace, p.Name}
		e, watched := r.inventory.get(k)
		if watched && e.need(v.terms, p, req.MinValidity, r.now()) == "" {
			return outcome{entry: e, terms: v.terms, profile: p}, nil
		}

		r.pacer.triggered()
		f, own := r.fly(k, forTrigger, func(ctx context.Context) (outcome, error) { return r.settle(ctx, k, forTrigger, req.MinValidity) })
		if err := r.tasks.await(ctx, f.done); err != nil {
			return outcome{}, err
		}
		// Another caller's answer will do if it is no older than this call.
		if !own && (f.purpose != forTrigger || f.began.Before(called)) {
			continue
		}
		if f.err != nil {
			e, _ = r.inventory.get(k)
			if v = r.view.Load(); outage(f.err) && e.serviceable(v.terms, p, req.MinValidity, r.now()) {
				return outcome{entry: e, terms: v.terms, profile: p}, nil
			}
			if own || !errors.Is(f.err, errRootTooShort) {
				return outcome{}, f.err
			}
		} else if o := f.outcome; own || o.entry.need(o.terms, o.profile, req.MinValidity, r.now()) == "" {
			return o, nil
		}
	}
}

// outage reports whether a failure says nothing against the Secret that is there.
func outage(err error) bool {
	reason := api.ReasonOf(err)
	return reason == api.ErrUnavailable || reason == api.ErrForbidden || reason == api.ErrCAUnusable
}

// refuse counts a request that got no further than its checks.
func (r *Rotator) refuse(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.metrics.failed(err)
	return err
}

// Resolve makes the checks that [Rotator.Ensure] begins with, writes nothing, and
// returns the profile that req means.
func (r *Rotator) Resolve(ctx context.Context, req api.Request) (Profile, error) {
	_, p, err := r.resolve(ctx, req)
	return p, err
}

func (r *Rotator) resolve(ctx context.Context, req api.Request) (*view, Profile, error) {
	v, p, err := r.profile(ctx, req)
	if err != nil {
		return nil, Profile{}, err
	}
	if limit := p.Lifetime / 10 * 9; req.MinValidity > limit {
		return nil, Profile{}, fmt.Errorf("%w: MinValidity %s is over %s, nine tenths of the lifetime of profile %q",
			api.ErrInvalidRequest, duration.Format(req.MinValidity), duration.Format(limit), p.Name)
	}
	if err := r.namespaces.check(ctx, p, req.Namespace); err != nil {
		return nil, Profile{}, err
	}
	return v, p, nil
}

// profile returns the stored profile that req means.
func (r *Rotator) profile(ctx context.Context, req api.Request) (*view, Profile, error) {
	if err := req.Validate(); err != nil {
		return nil, Profile{}, err
	}
	v, err := r.readyView(ctx)
	if err != nil {
		return nil, Profile{}, err
	}
	p, err := v.state.Profile(req.Profile)
	if err == nil {
		return v, p, nil
	}

	// The profile may be new. If this replica has it, it may be about to lead.
	v, _ = r.confirm(ctx, time.Now().Add(-time.Second)) // failing that, the view stands
	_, notOwn := r.settings.Profile(req.Profile)
	patience, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for ; ; v = r.view.Load() {
		if p, err = v.state.Profile(req.Profile); err == nil || notOwn != nil {
			return v, p, err
		}
		if r.tasks.await(patience, v.changed) != nil {
			return nil, Profile{}, fmt.Errorf("%w (this replica has it, but the leader does not yet)", err)
		}
	}
}
