package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/rotorca/rotorca/secrets"
)

const (
	// settleTime is for the API servers' own watches to bring them a first
	// caBundle, before a replica says that it is ready.
	settleTime = time.Second

	// A bundle that somebody keeps overwriting is put back restoreBurst times at
	// once, and from then on once in each restorePeriod.
	restoreBurst  = 5
	restorePeriod = 2 * time.Second
)

// A caBundle keeps one target current. Every replica runs one, since a conversion
// webhook is needed before there can be a leader.
type caBundle struct {
	*Injector
	target Target
	client dynamic.ResourceInterface
	wake   chan struct{} // poke sends; never closed

	restores *rate.Limiter
	written  []byte // the bundle of the last write

	mu         sync.Mutex
	seen       *snapshot // nil until listed
	blind      bool      // the watch has failed since, so seen may be out of date
	problem    error
	firstValid time.Time // when the target was first seen to verify
}

func newCABundle(in *Injector, target Target) *caBundle {
	in.metrics.setCurrent(string(target.Kind), target.Name, false)
	return &caBundle{
		Injector: in, target: target,
		client:   in.clients.targets.Resource(targetResources[target.Kind]),
		wake:     make(chan struct{}, 1),
		restores: rate.NewLimiter(rate.Every(restorePeriod), restoreBurst),
	}
}

func (b *caBundle) run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { b.follow(ctx) })

	fresh := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 3 * time.Second}
	for backoff := fresh; ctx.Err() == nil; {
		_, changed := b.rotator.State()
		again := reminder // a rival's roots may have expired by then
		if err := b.reconcile(ctx); err == nil {
			backoff = fresh
		} else if again = backoff.Step(); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			b.fail("CABundleFailed", err)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-b.wake:
		case <-time.After(again):
		}
	}
}

func (b *caBundle) follow(ctx context.Context) {
	follower[*unstructured.UnstructuredList]{
		list: b.client.List, watch: b.client.Watch,
		fieldSelector: fields.OneTermEqualSelector("metadata.name", b.target.Name).String(),
		seen: func(obj runtime.Object, deleted bool) {
			if u, ok := obj.(*unstructured.Unstructured); ok && !deleted {
				b.see(takeSnapshot(b.target.Kind, u))
			} else {
				b.see(&snapshot{})
			}
		},
		listed: func(count int) {
			if count == 0 {
				b.see(&snapshot{})
			}
			b.setBlind(false)
		},
		failed: func(err error) bool {
			b.fail("CABundleFailed", fmt.Errorf("watch it: %w", err))
			b.setBlind(true)
			return true
		},
	}.run(ctx)
}

func (b *caBundle) see(s *snapshot) {
	if !s.exists {
		b.config.Logger.Info("Waiting for an object to inject the caBundle into", "object", b.target.String())
	}
	b.mu.Lock()
	b.seen, b.problem = s, nil
	b.mu.Unlock()
	b.poke()
}

func (b *caBundle) setBlind(blind bool) {
	b.mu.Lock()
	b.blind = blind
	b.mu.Unlock()
	b.poke()
}

func (b *caBundle) fail(reason string, err error) {
	b.mu.Lock()
	b.problem = err
	b.mu.Unlock()
	b.report.failed(b.target.String(), reason, err)
}

// reconcile writes the bundle if that is needed and nobody else holds the target.
func (b *caBundle) reconcile(ctx context.Context) error {
	state := b.stored.known()
	b.mu.Lock()
	seen, blind := b.seen, b.blind
	if state != nil && seen != nil && b.firstValid.IsZero() && seen.verifies(state.Authority, time.Now()) {
		b.firstValid = time.Now()
	}
	b.mu.Unlock()
	if state == nil || seen == nil {
		return nil
	}

	var err error
	if seen.exists && !seen.current(state) {
		var latest *secrets.State
		if latest, err = b.stored.since(ctx, seen.seenAt); err == nil {
			state = latest
		}
	}
	current := seen.current(state)
	b.metrics.setCurrent(string(b.target.Kind), b.target.Name, current && !blind)
	if current || !seen.exists || err != nil {
		return err
	}
	if rival := seen.rival(state, time.Now()); rival != "" {
		b.fail("CABundleClash", fmt.Errorf("its caBundle belongs to installation %s, and is left alone: "+
			"take it off one installation's caBundles, and if that is the other's, remove the caBundle", strings.TrimPrefix(rival, managerPrefix)))
		return nil
	}
	return b.write(ctx, seen, state)
}

func (b *caBundle) write(ctx context.Context, seen *snapshot, state *secrets.State) error {
	bundle := state.Bundle()
	restoring := bytes.Equal(bundle, b.written) // a new bundle never waits
	if restoring && b.restores.Tokens() < 1 {
		b.fail("CABundleContested", errors.New("its caBundle keeps being overwritten: "+
			"take the caBundle out of the manifest, and stop any other injector, such as cert-manager's or cert-controller"))
		sleep(ctx, restorePeriod/4)
		b.poke()
		return nil
	}
	patch, err := seen.patch(bundle)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	obj, err := b.client.Patch(ctx, b.target.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager(b.installation)})
	switch {
	case err == nil:
		if b.written = bundle; restoring {
			b.restores.Allow()
		}
		b.report.done(b.target.String(), "CABundleInjected", "Injected the caBundle")
	case apierrors.IsConflict(err): // usually another replica's write, of which the watch has yet to tell
		if obj, err = b.client.Get(ctx, b.target.Name, metav1.GetOptions{}); err != nil {
			return err
		}
	default:
		return fmt.Errorf("patch its caBundle: %w", err)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seen == seen { // or the watch has brought something, which may be later
		b.seen, b.problem = takeSnapshot(b.target.Kind, obj), nil
		b.poke()
	}
	return nil
}

func (b *caBundle) poke() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// check reports why the API server could not call this replica by way of the target.
func (b *caBundle) check(state *secrets.State) error {
	if b.target.Optional {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var why string
	switch settled := !b.firstValid.IsZero() && time.Since(b.firstValid) >= settleTime; {
	case b.seen == nil:
		why = "has not been read yet"
	case !b.seen.exists && settled:
		return nil // deleting a webhook in an emergency must not take the replicas down too
	case !b.seen.exists:
		why = "does not exist yet"
	case !b.seen.verifies(state.Authority, time.Now()):
		why = "has no caBundle that verifies this replica"
	case !settled:
		why = "has only just got its caBundle"
	default:
		return nil
	}
	return errors.Join(fmt.Errorf("%s %s", b.target, why), b.problem)
}
