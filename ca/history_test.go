package ca_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/secrets"
)

var histories = flag.Uint64("histories", 20, "how many random histories of a CA to check; each has its number as its seed")

// A fault is a way to break the design, which the property must notice.
type fault string

const (
	noFault   fault = ""
	noBridges fault = "bridges are left out"
	newRoots  fault = "bundles hold only the newest root"
	tooStale  fault = "a replica signs for longer than MaxStaleness"
)

func TestAnyTwoUnexpiredCredentialsTrustEachOther(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range *histories {
		h := live(t, seed, noFault, seen)
		if err := h.checkPairs(); err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, strings.Join(h.log, "\n"))
		}
	}
	t.Log(seen)
	for _, event := range []string{
		"Scheduled", "Requested", "RootTooShort", "LeavesExpired", "LifetimeRaised", "Expired", "refused",
		"restart", "downtime", "lifetimes", "old key", "6 bridges", "handshake",
	} {
		if seen[event] == 0 {
			t.Errorf("no history had %q", event)
		}
	}
}

func TestThePropertyFailsWhen(t *testing.T) {
	t.Parallel()
	for _, f := range []fault{noBridges, newRoots, tooStale} {
		t.Run(string(f), func(t *testing.T) {
			for seed := range *histories {
				if err := live(t, seed, f, map[string]int{}).checkPairs(); err != nil {
					if text := err.Error(); !strings.Contains(text, "unknown authority") && !strings.Contains(text, "didn't provide a certificate") {
						t.Errorf("it failed for another reason: %v", err)
					}
					return
				}
			}
			t.Error("it held")
		})
	}
}

// A history is the life of one installation, and every credential that it issued.
type history struct {
	t     *testing.T
	rand  *rand.Rand
	fault fault
	seen  map[string]int
	log   []string

	now    time.Time
	state  *secrets.State
	stale  []replica
	issued []issuance // in order
}

type issuance struct {
	holder
	at time.Time
}

// A replica has missed a change, and signs with what it has for as long as it may.
type replica struct {
	state *secrets.State
	until time.Time
}

func live(t *testing.T, seed uint64, f fault, seen map[string]int) *history {
	h := &history{t: t, rand: rand.New(rand.NewPCG(seed, 0)), fault: f, seen: seen}
	h.now = start.Add(h.upTo(time.Second))
	settings := h.settings()
	h.state = must(secrets.NewState(simulated, "", settings, must(ca.New(simulated.Name, settings.Policy(), h.now))))
	h.issue(h.state)
	for range 10 {
		p := h.state.Policy()
		switch h.rand.IntN(10) {
		case 0, 1:
			h.run(h.upTo(p.LongestLeaf))
		case 2, 3:
			h.run(h.state.Authority.Next(p, h.now).At.Sub(h.now))
		case 4, 5:
			h.force()
		case 6:
			for range h.rand.IntN(9) {
				h.force()
			}
		case 7:
			h.note("restart")
			h.restart()
		case 8:
			h.note("downtime")
			h.pass(h.now.Add(h.upTo(p.Lifetime * 5 / 4)))
			h.restart()
		case 9:
			h.note("lifetimes")
			h.store(h.state.Next(h.settings(), h.state.Authority))
		}
		h.run(0)
		h.issue(h.state)
	}
	h.run(h.state.Policy().LongestLeaf * 2)
	return h
}

var simulated = secrets.Installation{Name: "rotorca", Namespace: "rotorca-system"}

func (h *history) note(event string) {
	h.seen[event]++
	h.log = append(h.log, fmt.Sprintf("%s %s %+v", h.now.Format(time.RFC3339Nano), event, h.state.Policy()))
}

func (h *history) upTo(d time.Duration) time.Duration { return time.Duration(h.rand.Int64N(int64(d))) }

func (h *history) settings() secrets.Settings {
	lifetimes := []time.Duration{10 * time.Second, 25 * time.Second, time.Minute, 3 * time.Minute, time.Hour, 7 * day}
	var s secrets.Settings
	for _, name := range []string{"one", "two"} {
		lifetime := lifetimes[h.rand.IntN(len(lifetimes))]
		s.Profiles = append(s.Profiles, secrets.Profile{Name: name, Role: mtls.RolePeer, Namespaces: []string{"team-a"}, Lifetime: lifetime})
		s.CALifetime = max(s.CALifetime, lifetime*time.Duration(3+h.rand.IntN(2)*h.rand.IntN(10)))
	}
	return must(s.Complete(simulated))
}

// run lets time pass with a leader, who takes each step the moment that it is
// due. After a dozen it stops early, which keeps histories short.
func (h *history) run(span time.Duration) {
	end := h.now.Add(span)
	for steps := 0; ; steps++ {
		a, p := h.state.Authority, h.state.Policy()
		step := a.Next(p, h.now)
		switch {
		case steps > 50:
			h.t.Fatalf("the plan does not come to rest:\n%s", strings.Join(h.log, "\n"))
		case step.At.After(end):
			h.pass(end)
			return
		case steps > 12 && !step.Due(h.now):
			return
		}
		h.pass(step.At)
		h.note(step.Reason)
		h.store(h.state.Next(h.state.Settings, must(a.Apply(step, p, h.now))))
		if step.Action == ca.ActionRetire {
			h.issue(h.state) // the first bundle without the old root
		}
	}
}

func (h *history) force() {
	a, err := h.state.Authority.Request(ca.Rotate, h.state.Policy(), h.now)
	if err != nil {
		h.note("refused")
		return
	}
	h.state = h.state.Next(h.state.Settings, a)
	h.run(h.upTo(time.Second))
}

// store makes next the current state, and may leave a replica with the old one.
func (h *history) store(next *secrets.State) {
	if next.Authority.Signing().Number != h.state.Authority.Signing().Number && h.rand.IntN(3) > 0 {
		allowed := h.state.Policy().MaxStaleness()
		if h.fault == tooStale {
			allowed *= 3
		}
		h.stale = append(h.stale, replica{h.state, h.now.Add(allowed)})
	}
	h.state = next
}

// pass moves the clock. Each stale replica signs at the worst moment: its last.
func (h *history) pass(to time.Time) {
	slices.SortStableFunc(h.stale, func(a, b replica) int { return a.until.Compare(b.until) })
	for len(h.stale) > 0 && !h.stale[0].until.After(to) {
		r := h.stale[0]
		h.now, h.stale = r.until, h.stale[1:]
		if !h.now.After(r.state.Authority.Signing().Root.NotAfter) {
			h.note("old key")
			h.issue(r.state)
		}
	}
	if to.After(h.now) {
		h.now = to
	}
}

// A shelf is a store that holds one object.
type shelf struct {
	secrets.Store
	obj *secrets.Object
}

func (s shelf) Get(context.Context, secrets.Ref) (*secrets.Object, error) { return s.obj, nil }

// restart forgets all but what is stored.
func (h *history) restart() {
	stored := shelf{obj: must(h.state.Encode(secrets.KindSecret, nil))}
	state, _, err := simulated.Read(h.t.Context(), stored, simulated.CASecret())
	if err != nil {
		h.t.Fatal(err)
	}
	h.state = state
}

// issue mints a Secret, mostly of the longer-lived profile.
func (h *history) issue(state *secrets.State) {
	p, other := state.Profiles[0], state.Profiles[1]
	if (other.Lifetime > p.Lifetime) != (h.rand.IntN(5) == 0) {
		p = other
	}
	obj, _, err := state.Mint("team-a", p, nil, h.now)
	if err != nil {
		h.t.Fatalf("%v\n%s", err, strings.Join(h.log, "\n"))
	}
	c := must(mtls.ParseCredential(obj.Data["tls.crt"], obj.Data["tls.key"], obj.Data["ca.crt"]))
	issued := holder{chain: c.Chain(), roots: c.Roots(), key: must(pemfile.PrivateKey(obj.Data["tls.key"]))}
	h.note(fmt.Sprintf("%d bridges", len(issued.chain)-1))
	switch h.fault {
	case noBridges:
		issued.chain = issued.chain[:1]
	case newRoots:
		issued.roots = issued.roots[len(issued.roots)-1:]
	}
	h.issued = append(h.issued, issuance{issued, h.now})
}

// checkPairs has every two credentials meet at the first and at the last instant
// at which both exist and are valid, and take turns as the server.
func (h *history) checkPairs() error {
	for i, newer := range h.issued {
		for _, older := range h.issued[:i] {
			first, last := newer.at, older.chain[0].NotAfter
			if last.Before(first) {
				continue
			}
			if newer.chain[0].NotAfter.Before(last) {
				last = newer.chain[0].NotAfter
			}
			h.seen["handshake"] += 2
			if err := errors.Join(shakeHands(newer.holder, older.holder, first), shakeHands(older.holder, newer.holder, last)); err != nil {
				return fmt.Errorf("leaves issued at %s by %s and at %s by %s: %w",
					older.at, older.chain[0].Issuer, first, newer.chain[0].Issuer, err)
			}
		}
	}
	return nil
}
