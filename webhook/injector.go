package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/rotorca/rotorca/internal/early"
	"github.com/rotorca/rotorca/internal/events"
	"github.com/rotorca/rotorca/internal/served"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

// An Injector takes one rotator's certificates and trust to where a [Config] says.
type Injector struct {
	config       Config
	rotator      *rotator.Rotator
	installation secrets.Installation
	clients      *clients // nil without a cluster
	stored       *storedState
	report       *reporter
	metrics      *metrics

	caBundles []*caBundle
	listening healthz.Checker // dials the manager's webhook server, or is nil
	started   atomic.Bool
}

// AddToManager returns an Injector that starts and stops with mgr. It adds no
// readiness check: pass [Injector.Check] to mgr.AddReadyzCheck.
func AddToManager(mgr manager.Manager, rot *rotator.Rotator, config Config) (*Injector, error) {
	if config.Logger.IsZero() {
		config.Logger = mgr.GetLogger().WithName("rotorca")
	}
	if config.Registerer == nil {
		config.Registerer = ctrlmetrics.Registry
	}
	in, err := New(mgr.GetConfig(), rot, config)
	if err != nil {
		return nil, err
	}
	if config.Webhook != nil {
		in.listening = mgr.GetWebhookServer().StartedChecker()
	}
	if err := early.Add(mgr, in.Start); err != nil {
		return nil, fmt.Errorf("add the injector to the manager: %w", err)
	}
	return in, nil
}

// New returns an Injector for a program that has no manager. With a nil cluster,
// as for a directory store, it offers only certificates and copies of trust.
func New(cluster *rest.Config, rot *rotator.Rotator, config Config) (*Injector, error) {
	if rot == nil {
		return nil, errors.New("the injector needs a rotator")
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Certificates = slices.Clone(config.Certificates)
	config.TrustNamespaces = slices.Clone(config.TrustNamespaces)
	config.TrustNamespaceSelector = config.TrustNamespaceSelector.DeepCopy()
	in := &Injector{
		config: config, rotator: rot, installation: rot.Installation(),
		stored:  &storedState{rotator: rot},
		report:  &reporter{log: config.Logger},
		metrics: newMetrics(rot.Installation()),
	}
	if cluster != nil {
		var err error
		if in.clients, err = newClients(cluster); err != nil {
			return nil, err
		}
	} else if key := config.needsCluster(); key != "" {
		return nil, fmt.Errorf("%s needs a cluster", key)
	}
	for _, target := range config.CABundles {
		in.caBundles = append(in.caBundles, newCABundle(in, target))
	}
	for _, cert := range config.certificates() {
		if err := in.bind(cert); err != nil {
			return nil, fmt.Errorf("certificate of server %q: %w", cert.server, err)
		}
	}
	return in, nil
}

// bind lets cert answer handshakes, which may come before Start gives it a metric.
func (in *Injector) bind(cert *Certificate) error {
	source, err := in.rotator.Serving(cert.dnsNames...)
	if err != nil {
		return err
	}
	untracked, err := served.Track(nil, in.installation, cert.server, source)
	if err == nil && !cert.source.CompareAndSwap(nil, untracked) {
		err = errors.New("another Injector has it already")
	}
	return err
}

// Start works until ctx ends, and can be called once. It outlasts any failure of
// the API server, which shows in the log, an Event and a metric.
func (in *Injector) Start(ctx context.Context) (err error) {
	if in.started.Swap(true) {
		return errors.New("the injector was started twice")
	}
	if in.clients != nil {
		if in.report.events, err = events.Start(ctx, in.clients.config, in.installation); err != nil {
			return err
		}
	}
	defer in.registerMetrics()()

	var tasks sync.WaitGroup
	for _, b := range in.caBundles {
		tasks.Go(func() { b.run(ctx) })
	}
	if in.config.FastDelivery {
		tasks.Go(func() { newDelivery(in).run(ctx) })
	}
	if len(in.config.TrustNamespaces) > 0 || in.config.TrustNamespaceSelector != nil {
		tasks.Go(func() { in.whileLeading(ctx, func(ctx context.Context) { newTrustCopies(in).run(ctx) }) })
	}
	if in.config.Restarts {
		tasks.Go(func() { in.whileLeading(ctx, func(ctx context.Context) { newRestarts(in).run(ctx) }) })
	}
	<-ctx.Done()
	tasks.Wait()
	return nil
}

// Check is a readiness check. It passes when each certificate can be served, the
// manager's webhook server presents its own, and the API server would verify
// that by each caBundle. A routine rotation does not disturb it, because the
// bridge makes the previous bundle good.
func (in *Injector) Check(req *http.Request) error {
	ctx := context.Background()
	if req != nil {
		ctx = req.Context()
	}
	state, _ := in.rotator.State()
	if state == nil {
		return errors.Join(errors.New("the CA is not loaded"), in.rotator.Check(req))
	}
	for _, cert := range in.config.certificates() {
		if err := cert.check(ctx); err != nil {
			return err
		}
	}
	for _, b := range in.caBundles {
		if err := b.check(state); err != nil {
			return err
		}
	}
	if in.listening == nil {
		return nil
	}
	if err := in.listening(req); err != nil {
		return err
	}
	if !in.config.Webhook.presented.Load() {
		return errors.New("the webhook server presents another certificate: give it the TLSOpts of Config.Webhook")
	}
	return nil
}

// leadershipPoll is how soon a change of leader is noticed. The overlap does no
// harm, since every write is conditional or can be repeated.
const leadershipPoll = 200 * time.Millisecond

// whileLeading calls lead each time that the rotator comes to lead, with a
// context that ends when it stops.
func (in *Injector) whileLeading(ctx context.Context, lead func(context.Context)) {
	for in.awaitLeading(ctx) {
		term, cancel := context.WithCancel(ctx)
		var leading sync.WaitGroup
		leading.Go(func() { lead(term) })
		for in.rotator.Leading() && ctx.Err() == nil {
			sleep(ctx, leadershipPoll)
		}
		cancel()
		leading.Wait()
	}
}

// awaitLeading reports true once the rotator leads and has a State.
func (in *Injector) awaitLeading(ctx context.Context) bool {
	for ; ctx.Err() == nil; sleep(ctx, leadershipPoll) {
		if state, _ := in.rotator.State(); state != nil && in.rotator.Leading() {
			return true
		}
	}
	return false
}

// eachState calls apply with the leader's State, and with every later one.
func (in *Injector) eachState(ctx context.Context, apply func(*secrets.State)) {
	for ctx.Err() == nil {
		state, changed := in.rotator.State()
		apply(state)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
