package rotator

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rotorca/rotorca/ca"
)

// A condition is a value of the label "state" of rotorca_secrets.
type condition string

const (
	isCurrent  condition = "current"
	isDue      condition = "due"
	isOutdated condition = "outdated"
	isExpired  condition = "expired"
	isDamaged  condition = "damaged"
	isMissing  condition = "missing"
	isForeign  condition = "foreign"
	isOrphaned condition = "orphaned"
)

var conditions = []condition{isCurrent, isDue, isOutdated, isExpired, isDamaged, isMissing, isForeign, isOrphaned}

// health is the collector of gauges. It reads them from the certificates at each
// scrape, so a series goes with its Secret. Only the leader reports what is true
// of the whole installation, so that a sum over replicas counts it once.
type health struct {
	r   *Rotator
	all []*prometheus.Desc

	leader, ready, skew, confirmed, brokenWatches         *prometheus.Desc
	rootExpiry, signing, nextRotation, caLifetime, epoch  *prometheus.Desc
	leafExpiry, earliest, leafLifetime, secrets, overdues *prometheus.Desc
}

func newHealth(r *Rotator, labels prometheus.Labels) *health {
	h := &health{r: r}
	gauge := func(name, help string, variable ...string) *prometheus.Desc {
		desc := prometheus.NewDesc(name, help, variable, labels)
		h.all = append(h.all, desc)
		return desc
	}
	h.leader = gauge("rotorca_leader", "1 if this replica leads.")
	h.ready = gauge("rotorca_ready", "1 if this replica's rotator is ready.")
	h.skew = gauge("rotorca_clock_skew_seconds", "How far this replica's clock is ahead of the API server's, to within a second.")
	h.confirmed = gauge("rotorca_ca_confirmed_timestamp_seconds", "When this replica last found the stored CA usable, or 0 if it has since found otherwise.")
	h.brokenWatches = gauge("rotorca_broken_watches", "Watches of this replica's rotator that have failed and not yet listed again.")
	h.rootExpiry = gauge("rotorca_ca_expiration_timestamp_seconds", "When the root of each trusted generation expires.", "generation")
	h.signing = gauge("rotorca_ca_signing_generation", "The number of the generation that signs.")
	h.nextRotation = gauge("rotorca_ca_next_rotation_timestamp_seconds", "When the generation that signs is due to be replaced.")
	h.caLifetime = gauge("rotorca_ca_lifetime_seconds", "The configured lifetime of a generation.")
	h.epoch = gauge("rotorca_trust_epoch", "The trust epoch, which rises with each distrust.")
	h.leafExpiry = gauge("rotorca_certificate_expiration_timestamp_seconds", "When the certificate in each Secret expires.", "secret_namespace", "profile")
	h.earliest = gauge("rotorca_profile_earliest_expiration_timestamp_seconds", "When the first of a profile's certificates expires, orphans aside.", "profile")
	h.leafLifetime = gauge("rotorca_profile_lifetime_seconds", "The configured lifetime of a profile's certificates.", "profile")
	h.secrets = gauge("rotorca_secrets", "Secrets by state.", "profile", "state")
	h.overdues = gauge("rotorca_renewals_overdue", "Secrets that have needed a write for over five minutes, or a twentieth of their lifetime if that is less.", "profile")
	return h
}

func (h *health) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range h.all {
		out <- desc
	}
}

// A gauges sends the values of one scrape.
type gauges chan<- prometheus.Metric

func (g gauges) set(desc *prometheus.Desc, value float64, labels ...string) {
	g <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (g gauges) flag(desc *prometheus.Desc, on bool) {
	if on {
		g.set(desc, 1)
	} else {
		g.set(desc, 0)
	}
}

func (g gauges) time(desc *prometheus.Desc, t time.Time, labels ...string) {
	g.set(desc, float64(max(t.Unix(), 0)), labels...)
}

func (h *health) Collect(out chan<- prometheus.Metric) {
	g, v, leading := gauges(out), h.r.view.Load(), h.r.Leading()
	g.flag(h.leader, leading)
	g.flag(h.ready, h.r.Check(nil) == nil)
	g.set(h.skew, v.skew.Truncate(time.Second).Seconds())
	g.time(h.confirmed, v.confirmedWall)
	g.set(h.brokenWatches, float64(h.r.watches.broken.Load()))
	if !leading || v.state == nil {
		return
	}

	authority := v.state.Authority
	for _, generation := range authority.Generations {
		g.time(h.rootExpiry, generation.Root.NotAfter, strconv.FormatUint(generation.Number, 10))
	}
	g.set(h.signing, float64(authority.Signing().Number))
	g.time(h.nextRotation, authority.NextRotation(v.state.Policy()).At)
	g.set(h.caLifetime, v.state.CALifetime.Seconds())
	g.set(h.epoch, float64(authority.Epoch))

	entries := h.r.inventory.snapshot()
	for _, p := range v.state.Profiles {
		h.collectProfile(g, v.terms, p, entries)
	}
}

func (h *health) collectProfile(g gauges, t *terms, p Profile, entries map[key]*entry) {
	counts, overdue, now := map[condition]int{}, 0, h.r.now()
	var earliest time.Time
	for k, e := range entries {
		if k.profile != p.Name || !e.wanted {
			continue
		}
		if h.r.namespaces.rulesOut(p, k.namespace) {
			if e.presence == owned {
				counts[isOrphaned]++
			}
			continue
		}
		state, waiting := e.condition(t, p, now)
		counts[state]++
		if waiting > min(5*time.Minute, p.Lifetime/20) {
			overdue++
		}
		if e.presence != owned {
			continue
		}
		if notAfter := e.judge(t, p).NotAfter; !notAfter.IsZero() {
			if earliest.IsZero() || notAfter.Before(earliest) {
				earliest = notAfter
			}
			if !h.r.config.OmitSecretMetrics {
				g.time(h.leafExpiry, notAfter, k.namespace, p.Name)
			}
		}
	}

	for _, state := range conditions {
		g.set(h.secrets, float64(counts[state]), p.Name, string(state))
	}
	g.set(h.overdues, float64(overdue), p.Name)
	g.set(h.leafLifetime, p.Lifetime.Seconds(), p.Name)
	if !earliest.IsZero() {
		g.time(h.earliest, earliest, p.Name)
	}
}

// condition returns a wanted Secret's state, and how long it has needed a write.
func (e *entry) condition(t *terms, p Profile, now time.Time) (state condition, waiting time.Duration) {
	if e.presence == foreign {
		return isForeign, time.Since(e.seenAt)
	} else if e.presence != owned {
		return isMissing, time.Since(e.seenAt)
	}
	cause, v := e.need(t, p, 0, now), e.judge(t, p)
	if v.Cause != "" {
		waiting = min(time.Since(e.seenAt), time.Since(t.since))
	}
	if v.soundUnder != nil || v.Cause == ca.Rotated { // else a tenant may have chosen the dates
		waiting = max(waiting, now.Sub(v.RenewAt))
	}
	switch {
	case cause == "":
		return isCurrent, 0
	case cause == ca.Damaged || cause == ca.Untrusted:
		return isDamaged, waiting
	case now.After(v.NotAfter):
		return isExpired, waiting
	case cause == ca.Due:
		return isDue, waiting
	}
	return isOutdated, waiting
}
