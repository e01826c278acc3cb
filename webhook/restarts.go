package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rotorca/rotorca/secrets"
)

// restartGap is how long a restart keeps its worker, and so its namespace's turn.
// It is all that spreads those after a distrust, since their pods cannot be called
// until then.
const restartGap = time.Second

// restarts rolls the workloads that opted in, for one term as leader. It watches
// the metadata of all workloads, and keeps only the names of those.
type restarts struct {
	*Injector
	queue queue[workloadRef]

	mu    sync.Mutex
	opted map[string]map[workloadRef]edition // by namespace
}

// An edition changes with all that matters of a workload, and not with its status.
type edition struct {
	uid        types.UID
	generation int64
	record     string
}

func newRestarts(in *Injector) *restarts {
	byNamespace := func(ref workloadRef) string { return ref.namespace }
	return &restarts{Injector: in, queue: newQueue(byNamespace), opted: map[string]map[workloadRef]edition{}}
}

func (r *restarts) run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	changes := r.rotator.Subscribe(ctx)
	tasks.Go(func() {
		for change := range changes {
			r.queueAll(change.Namespace)
		}
	})
	for _, kind := range workloadKinds {
		tasks.Go(func() { r.followKind(ctx, kind) })
	}
	tasks.Go(func() { r.eachState(ctx, func(*secrets.State) { r.queueAll("") }) })
	r.queue.serve(ctx, func(ctx context.Context, ref workloadRef) error {
		err := r.reconcile(ctx, ref)
		if apierrors.IsNotFound(err) {
			r.see(ref, nil)
			return nil
		}
		if !apierrors.IsConflict(err) {
			r.report.failed(ref.String(), "RestartFailed", err)
		}
		return err
	})
}

// followKind watches all namespaces or, with Roles alone, those that the profiles
// list. It keeps asking for all: an API server that is starting refuses anybody.
func (r *restarts) followKind(ctx context.Context, kind string) {
	fresh := wait.Backoff{Duration: 5 * time.Second, Factor: 3, Jitter: 0.2, Steps: 10, Cap: recheck}
	for backoff := fresh; ctx.Err() == nil; {
		began := time.Now()
		r.follow(ctx, kind, "", func(err error) bool {
			state, _ := r.rotator.State()
			return apierrors.IsForbidden(err) && listedNamespaces(state).Len() > 0
		})
		if time.Since(began) > watchPeriod {
			backoff = fresh
		}
		meanwhile, cancel := context.WithTimeout(ctx, backoff.Step())
		r.followListed(meanwhile, kind)
		cancel()
	}
}

func (r *restarts) followListed(ctx context.Context, kind string) {
	var each sync.WaitGroup
	defer each.Wait()
	followed := sets.New[string]()
	r.eachState(ctx, func(state *secrets.State) {
		for namespace := range listedNamespaces(state).Difference(followed) {
			followed.Insert(namespace)
			each.Go(func() { r.follow(ctx, kind, namespace, func(error) bool { return false }) })
		}
	})
}

func listedNamespaces(state *secrets.State) sets.Set[string] {
	namespaces := sets.New[string]()
	for _, profile := range state.Profiles {
		namespaces.Insert(profile.Namespaces...)
	}
	return namespaces
}

func (r *restarts) follow(ctx context.Context, kind, namespace string, giveUp func(error) bool) {
	client := r.clients.metadata.Resource(workloadResource(kind)).Namespace(namespace)
	follower[*metav1.PartialObjectMetadataList]{
		list: client.List, watch: client.Watch,
		seen: func(obj runtime.Object, deleted bool) {
			if w, ok := obj.(*metav1.PartialObjectMetadata); ok && deleted {
				r.see(workloadRef{kind, w.Namespace, w.Name}, nil)
			} else if ok {
				r.see(workloadRef{kind, w.Namespace, w.Name}, &w.ObjectMeta)
			}
		},
		listed: func(int) {}, // one that went unseen is forgotten at its next recheck
		failed: func(err error) bool {
			if giveUp(err) {
				return false
			}
			r.report.failed(kind+"s in "+cmp.Or(namespace, "every namespace"), "RestartFailed", fmt.Errorf("watch them: %w", err))
			return true
		},
	}.run(ctx)
}

// see notes a workload's metadata, which is nil if it is gone.
func (r *restarts) see(ref workloadRef, meta *metav1.ObjectMeta) {
	r.mu.Lock()
	defer r.mu.Unlock()
	neighbours := r.opted[ref.namespace]
	if meta == nil || !optedIn(meta) {
		if delete(neighbours, ref); len(neighbours) == 0 {
			delete(r.opted, ref.namespace)
		}
		return
	}
	if neighbours == nil {
		neighbours = map[workloadRef]edition{}
		r.opted[ref.namespace] = neighbours
	}
	if now := (edition{meta.UID, meta.Generation, meta.Annotations[loadedAnnotation]}); neighbours[ref] != now {
		neighbours[ref] = now
		r.queue.Add(ref)
	}
}

// queueAll queues the workloads of a namespace, or of all if it is "".
func (r *restarts) queueAll(namespace string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	scope := r.opted
	if namespace != "" {
		scope = map[string]map[workloadRef]edition{namespace: r.opted[namespace]}
	}
	for _, neighbours := range scope {
		for ref := range neighbours {
			r.queue.Add(ref)
		}
	}
}

func (r *restarts) reconcile(ctx context.Context, ref workloadRef) error {
	w, err := r.clients.getWorkload(ctx, ref)
	if err != nil || !optedIn(&w.ObjectMeta) {
		return err
	}
	offers, err := r.offers(ctx, w)
	if err != nil {
		return err
	}
	record := w.record()
	plan, err := planRestart(ref.String(), record, offers, time.Now(), func() (time.Time, error) { return r.clients.oldestPod(ctx, w) })
	if err != nil {
		return err
	}
	r.queue.AddAfter(ref, time.Until(plan.again))
	switch {
	case plan.reason != "":
		return r.restart(ctx, ref, w, plan)
	case !maps.EqualFunc(record, plan.record, loaded.equal):
		return r.clients.patchWorkload(ctx, ref, w, plan.record, time.Time{})
	}
	return nil
}

// offers returns what each of the workload's Secrets holds, by name. It returns
// none while one awaits its reissue, which new pods would miss. The rotator's
// news of that reissue queues the workload again.
func (r *restarts) offers(ctx context.Context, w *workload) (map[string]offer, error) {
	state, _ := r.rotator.State()
	offers := map[string]offer{}
	for _, profile := range w.profiles(state) {
		secret, leaf, err := r.readSecret(ctx, r.installation.Secret(w.Namespace, profile.Name))
		switch {
		case err != nil:
			return nil, err
		case secret == nil:
		case state.Examine(secret, profile).Cause != "":
			return map[string]offer{}, nil
		default:
			offers[secret.Name] = newOffer(state, profile, secret, leaf)
		}
	}
	return offers, nil
}

func (r *restarts) restart(ctx context.Context, ref workloadRef, w *workload, plan restartPlan) error {
	if err := r.clients.patchWorkload(ctx, ref, w, plan.record, time.Now()); err != nil {
		return fmt.Errorf("restart it: %w", err)
	}
	if w.rollsItself() {
		r.report.done(ref.String(), "Restarted", "Restarted, because "+plan.reason)
	} else {
		r.report.failed(ref.String(), "RestartFailed", errors.New(plan.reason+", but it is paused or has the strategy OnDelete: resume it, or delete its pods"))
	}
	sleep(ctx, restartGap)
	return nil
}
