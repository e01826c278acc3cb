package main

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rotorca/rotorca/mtls"
)

// exportLoaded returns a hook for [mtls.OnReload]. rotorca's own metrics say
// what is in the Secret; these say what has reached the process.
func exportLoaded(registry prometheus.Registerer) func(*mtls.Credential, error) {
	expiration := promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "runner_certificate_expiration_timestamp_seconds",
		Help: "When the certificate that this runner serves expires.",
	})
	roots := promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "runner_trusted_roots",
		Help: "How many roots this runner trusts.",
	})
	reloads := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "runner_credential_reloads_total",
		Help: "Loads of the mounted credential, by result.",
	}, []string{"result"})
	loaded, failed := reloads.WithLabelValues("loaded"), reloads.WithLabelValues("failed")

	return func(current *mtls.Credential, err error) {
		if err != nil {
			failed.Inc()
			slog.Warn("Keeping the last good credential", "credential", current.String(), "error", err)
			return
		}
		expiration.Set(float64(current.Leaf().NotAfter.Unix()))
		roots.Set(float64(len(current.Roots())))
		loaded.Inc()
		slog.Info("Loaded a credential", "credential", current.String())
	}
}
