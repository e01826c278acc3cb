package webhook

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"maps"
	"sync"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

// recheck bounds every wait, since timers do not follow a jump of the clock.
const recheck = 10 * time.Minute

// A restartPlan is what to do with a workload.
type restartPlan struct {
	// reason is why it must be restarted now, or "".
	reason string
	// record is what its pods hold once that is done, by Secret.
	record map[string]loaded
	// again is when to look next.
	again time.Time
}

// planRestart goes by the record until that calls for a restart, and then asks
// when the oldest pod was created: somebody may have rolled them meanwhile. The
// zero time means that there is none.
func planRestart(workload string, record map[string]loaded, offers map[string]offer, now time.Time, oldestPod func() (time.Time, error)) (restartPlan, error) {
	oldestPod = sync.OnceValues(oldestPod)
	plan := restartPlan{record: map[string]loaded{}, again: now.Add(recheck)}
	maps.Copy(plan.record, record) // which may have another installation's Secrets too
	for name, offer := range offers {
		held, recorded := record[name]
		if held.Epoch > offer.Epoch { // of a CA that is no more
			held, recorded = loaded{}, false
		}
		if held.NotAfter.After(offer.NotAfter) { // the lifetime was cut, and any new pod gets less
			held.NotAfter = offer.NotAfter
		}
		if !recorded || offer.restartReason(held, workload, now) != "" {
			switch created, err := oldestPod(); {
			case err != nil:
				return restartPlan{}, err
			case created.IsZero() || !created.Before(offer.since):
				held = offer.loaded
			case !recorded: // a guess must never overrule what is known
				held = offer.guess(created)
			}
		}
		plan.record[name], plan.reason = held, cmp.Or(plan.reason, offer.restartReason(held, workload, now))
		if at := offer.restartAt(held, workload); at.After(now) && at.Before(plan.again) {
			plan.again = at
		}
	}
	if plan.reason != "" {
		for name, offer := range offers {
			plan.record[name] = offer.loaded
		}
	}
	return plan, nil
}

// loaded is the least that every pod of a workload has read from one Secret.
type loaded struct {
	NotAfter time.Time `json:"notAfter"`
	Epoch    uint64    `json:"epoch"`
}

func (l loaded) equal(other loaded) bool {
	return l.NotAfter.Equal(other.NotAfter) && l.Epoch == other.Epoch
}

// An offer is what a pod would read from a Secret if it started now.
type offer struct {
	loaded
	lifetime time.Duration
	// A pod created from since on has this leaf, and from epochSince on this epoch.
	since, epochSince time.Time
}

// newOffer describes a Secret that is in order under state.
func newOffer(state *secrets.State, profile secrets.Profile, secret *secrets.Object, leaf *x509.Certificate) offer {
	// A distrust drops the generations before the oldest that is left, no later
	// than the grace after that one was made. Secrets then take time to follow.
	epochSince := ca.IssuedAt(state.Authority.Generations[0].Root).Add(ca.DistrustGrace + kubeletPeriod)
	return offer{
		loaded:   loaded{NotAfter: leaf.NotAfter.UTC(), Epoch: state.Authority.Epoch},
		lifetime: profile.Lifetime, since: heldSince(secret, leaf), epochSince: epochSince,
	}
}

// guess returns what a pod that is older than the offer has read, if the profile
// was the same and renewals were on time: a leaf with a third of its life left.
func (o offer) guess(created time.Time) loaded {
	least := loaded{NotAfter: created.Add(o.lifetime / 3).UTC().Truncate(time.Second), Epoch: o.Epoch}
	if least.NotAfter.After(o.NotAfter) {
		least.NotAfter = o.NotAfter
	}
	if o.Epoch > 0 && created.Before(o.epochSince) {
		least.Epoch--
	}
	return least
}

// restartAt returns when pods that hold held are due for a restart: between three
// quarters and seven eighths of the leaf's life, by when it has been renewed. The
// workload's name picks the point, so that every leader agrees on it.
func (o offer) restartAt(held loaded, workload string) time.Time {
	const points = 1 << 16
	hash := sha256.Sum256([]byte(workload))
	return held.NotAfter.Add(-o.lifetime/4 + o.lifetime/8/points*time.Duration(binary.BigEndian.Uint16(hash[:])))
}

// restartReason says why pods that hold held must be restarted now, or is "".
// They never are unless they would gain by it.
func (o offer) restartReason(held loaded, workload string, now time.Time) string {
	switch {
	case now.After(o.NotAfter):
		return ""
	case held.Epoch < o.Epoch:
		return "the CA that its pods trust has been distrusted"
	case o.NotAfter.After(held.NotAfter) && !now.Before(o.restartAt(held, workload)):
		return "its pods' certificate may expire at " + held.NotAfter.UTC().Format(time.RFC3339)
	}
	return ""
}
