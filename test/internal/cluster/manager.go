package cluster

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/rotorca/rotorca/rotator"
)

// A ManagerOption adjusts the options of a manager.
type ManagerOption func(*manager.Options)

// Elect turns leader election on. The Lease is long enough to survive a loaded
// machine, and passes on at once when its holder stops.
func Elect(namespace, lease string) ManagerOption {
	return func(o *manager.Options) {
		o.LeaderElection, o.LeaderElectionReleaseOnCancel = true, true
		o.LeaderElectionNamespace, o.LeaderElectionID = namespace, lease
		o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = new(time.Minute), new(50*time.Second), new(500*time.Millisecond)
	}
}

// A Manager is a controller manager that opens no port, with a tap on its
// requests and a log of its own.
type Manager struct {
	manager.Manager
	Tap *Tap
	Log *Log

	stop func()
}

// NewManager returns a Manager that is not yet running.
func NewManager(t testing.TB, config *rest.Config, opts ...ManagerOption) *Manager {
	t.Helper()
	m := &Manager{Tap: &Tap{}, Log: NewLog(t, "manager")}
	options := manager.Options{Logger: m.Log.Logger(), Metrics: metricsserver.Options{BindAddress: "0"}}
	for _, opt := range opts {
		opt(&options)
	}
	var err error
	m.Manager, err = manager.New(m.Tap.Wrap(config), options)
	Must(t, err)
	return m
}

// Run runs the manager in the background, until Stop or the end of the test.
func (m *Manager) Run(t testing.TB) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- m.Start(ctx) }()
	m.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("the manager ended with: %v", err)
		}
	})
	t.Cleanup(m.stop)
}

// Stop stops a running manager, and waits for it.
func (m *Manager) Stop() { m.stop() }

// A Replica is a rotator in a Manager of its own.
type Replica struct {
	*rotator.Rotator
	Manager *Manager
	Tap     *Tap
	Log     *Log
	// Metrics has the rotator's, unless its Config named a Registerer.
	Metrics *prometheus.Registry
}

// NewReplica returns a Replica that is not yet running, so that a test can
// first add to its Manager or set faults on its Tap.
func NewReplica(t testing.TB, kube *rest.Config, config rotator.Config, opts ...ManagerOption) *Replica {
	t.Helper()
	m := NewManager(t, kube, opts...)
	r := &Replica{Manager: m, Tap: m.Tap, Log: m.Log, Metrics: prometheus.NewPedanticRegistry()}
	if config.Registerer == nil {
		config.Registerer = r.Metrics
	}
	var err error
	r.Rotator, err = rotator.AddToManager(m, config)
	Must(t, err)
	return r
}

// StartReplica returns a Replica that is running and ready.
func StartReplica(t testing.TB, kube *rest.Config, config rotator.Config, opts ...ManagerOption) *Replica {
	t.Helper()
	r := NewReplica(t, kube, config, opts...)
	r.Run(t)
	return r
}

// Run starts the replica's manager, and waits until the rotator is ready.
func (r *Replica) Run(t testing.TB) {
	t.Helper()
	r.Manager.Run(t)
	Receive(t, r.Ready())
}

// Stop stops the replica's manager, and waits for it.
func (r *Replica) Stop() { r.Manager.Stop() }
