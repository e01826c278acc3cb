// Package served exports the expiry of the certificate that a server presents.
//
// It is read from the very source that the server's handshakes use, so a
// replica that is stuck with an old certificate shows, whatever is stored.
package served

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/secrets"
)

// scrapeWait is how long a scrape waits for a source that has nothing ready.
const scrapeWait = 250 * time.Millisecond

// A Source is an [mtls.Source] with a metric.
type Source struct {
	source     mtls.Source
	last       atomic.Pointer[mtls.Credential]
	desc       *prometheus.Desc
	registerer prometheus.Registerer
}

// Track returns source with its certificate exported as
// rotorca_serving_certificate_expiration_timestamp_seconds, until Close. Server
// is a word such as "grpc", unique within the installation. It adds both labels
// itself. With a nil registerer nothing is exported.
func Track(registerer prometheus.Registerer, installation secrets.Installation, server string, source mtls.Source) (*Source, error) {
	s := &Source{source: source, registerer: registerer, desc: prometheus.NewDesc(
		"rotorca_serving_certificate_expiration_timestamp_seconds",
		"When the certificate that this replica presents expires.",
		nil, prometheus.Labels{"installation": installation.String(), "server": server},
	)}
	if registerer != nil {
		if err := registerer.Register(collector{s}); err != nil {
			return nil, fmt.Errorf("register the metric of server %q in %s: %w", server, installation, err)
		}
	}
	return s, nil
}

// Close removes the metric. The Source goes on working.
func (s *Source) Close() {
	if s.registerer != nil {
		s.registerer.Unregister(collector{s})
	}
}

// Credential implements [mtls.Source].
func (s *Source) Credential(ctx context.Context) (*mtls.Credential, error) {
	credential, err := s.source.Credential(ctx)
	if err == nil && s.last.Load() != credential {
		s.last.Store(credential)
	}
	return credential, err
}

// GetCertificate is for [tls.Config].
func (s *Source) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	ctx := hello.Context()
	if ctx == nil { // a hello that no handshake made
		ctx = context.Background()
	}
	credential, err := s.Credential(ctx)
	if err != nil {
		return nil, fmt.Errorf("get the serving certificate: %w", err)
	}
	return credential.TLSCertificate(), nil
}

type collector struct{ *Source }

func (c collector) Describe(descs chan<- *prometheus.Desc) { descs <- c.desc }

// Collect loads what a handshake would get now. The last handshake alone would
// raise false alarms, since a connection can stay open for weeks.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeWait)
	defer cancel()
	_, _ = c.Credential(ctx) // on failure the last one stands, and its expiry draws near
	if last := c.last.Load(); last != nil {
		metrics <- prometheus.MustNewConstMetric(c.desc, prometheus.GaugeValue, float64(last.Leaf().NotAfter.Unix()))
	}
}
