package rotator

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
)

// metrics counts what this replica does, and collects the rest at each scrape.
// Every series carries the installation, so that two Rotators fit in one registry.
type metrics struct {
	r *Rotator

	issuances, rotations, errors *prometheus.CounterVec
	latency                      *prometheus.HistogramVec
	namespaceLatency, caLatency  prometheus.Observer
	health                       *health
}

func newMetrics(r *Rotator) *metrics {
	labels := prometheus.Labels{"installation": r.installation.String()}
	counter := func(name, help string, variable ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels}, variable)
	}
	m := &metrics{
		r:         r,
		issuances: counter("rotorca_issuances_total", "Secrets that this replica has written, by why it had to.", "profile", "reason"),
		rotations: counter("rotorca_rotations_total", "Generations of the CA that this replica has added, by why.", "reason"),
		errors:    counter("rotorca_errors_total", "Failures of this replica, for a caller or in the background.", "reason"),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rotorca_trigger_duration_seconds", Help: "How long a caller waited for a Secret, or for the CA to be validated.",
			ConstLabels: labels, Buckets: []float64{.0001, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 20},
		}, []string{"trigger"}),
		health: newHealth(r, labels),
	}
	m.namespaceLatency, m.caLatency = m.latency.WithLabelValues("namespace"), m.latency.WithLabelValues("ca")

	// A counter that starts at zero shows its first increase.
	for _, reason := range []string{"Scheduled", "Requested", "Distrust", "RootTooShort", "Expired"} {
		m.rotations.WithLabelValues(reason)
	}
	for _, reason := range []api.Reason{
		api.ErrInvalidRequest, api.ErrUnknownProfile, api.ErrNamespaceNotAllowed, api.ErrNamespaceNotFound, api.ErrNamespaceTerminating,
		api.ErrQuotaExceeded, api.ErrForbidden, api.ErrForeignSecret, api.ErrCAUnusable, api.ErrClockSkew, api.ErrUnavailable,
	} {
		m.errors.WithLabelValues(string(reason))
	}
	return m
}

// register returns the function that undoes it. Certificates matter more than
// their metrics, so a failure is only logged.
func (m *metrics) register() (unregister func()) {
	registerer := m.r.config.Registerer
	if registerer == nil {
		return func() {}
	}
	if err := registerer.Register(m); err != nil {
		m.r.log.Error(err, "Cannot register the metrics")
		return func() {}
	}
	return func() { registerer.Unregister(m) }
}

// failed counts a failure, and returns its reason.
func (m *metrics) failed(err error) string {
	reason := string(cmp.Or(api.ReasonOf(err), api.ErrUnavailable))
	m.errors.WithLabelValues(reason).Inc()
	return reason
}

func observeSince(o prometheus.Observer, began time.Time) { o.Observe(time.Since(began).Seconds()) }

func (m *metrics) parts() []prometheus.Collector {
	return []prometheus.Collector{m.issuances, m.rotations, m.errors, m.latency, m.health}
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, part := range m.parts() {
		part.Describe(out)
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	if state := m.r.view.Load().state; state != nil { // the profiles can change, so these start at zero here
		for _, p := range state.Profiles {
			for _, cause := range []ca.Cause{ca.Missing, ca.Damaged, ca.Untrusted, ca.Expired, ca.Rotated, ca.TrustChanged, ca.ProfileChanged, ca.Due, tooShort} {
				m.issuances.WithLabelValues(p.Name, string(cause))
			}
		}
	}
	for _, part := range m.parts() {
		part.Collect(out)
	}
}
