package ca

import (
	"errors"
	"fmt"
	"time"
)

// DistrustGrace is how long a [RotateAndDistrust] gives peers to get their new
// files before the older generations are dropped.
const DistrustGrace = 3 * time.Minute

// A Rotation is a kind of rotation that an administrator can ask for.
// Each includes those before it.
type Rotation int

// The kinds of rotation.
const (
	NoRotation Rotation = iota
	// Rotate replaces the key, and lets older generations retire as usual.
	Rotate
	// RotateAndDistrust also drops them after [DistrustGrace].
	RotateAndDistrust
	// RotateAndDistrustNow drops them in the same step.
	RotateAndDistrustNow
)

// An Action is a kind of change to an [Authority].
type Action string

// The actions of the plan.
const (
	// ActionReplace starts afresh, with no bridge, because everything has expired.
	ActionReplace Action = "Replace"
	// ActionRaise records a longer leaf lifetime before it is first used.
	ActionRaise Action = "Raise"
	// ActionRotate makes a generation and its bridge.
	ActionRotate Action = "Rotate"
	// ActionRetire drops the oldest generation, whose leaves have all expired.
	ActionRetire Action = "Retire"
	// ActionDistrust drops the distrusted generations and raises the epoch.
	ActionDistrust Action = "Distrust"
)

// A Step is an action, when it is due, and why.
type Step struct {
	Action Action
	At     time.Time
	// Reason is one CamelCase word, fit for a log, an Event and a metric.
	Reason string
}

// Due reports whether the step should be taken now.
func (s Step) Due(now time.Time) bool { return !now.Before(s.At) }

// Next returns the step that comes next, which may lie in the future.
func (a Authority) Next(p Policy, now time.Time) Step {
	signing := a.Signing()
	switch {
	case now.After(signing.Root.NotAfter):
		return Step{ActionReplace, now, "Expired"}
	case a.Requested >= RotateAndDistrust:
		return Step{ActionRotate, now, "Distrust"}
	case signing.LongestLeaf < p.LongestLeaf || signing.Margin < p.margin():
		return Step{ActionRaise, now, "LifetimeRaised"}
	}

	next := a.NextRotation(p)
	if a.Requested == Rotate {
		next = Step{ActionRotate, later(now, a.canRotateAt(p)), "Requested"}
	}
	// On a tie the removals go first: they may be what the rotation waits for.
	if len(a.Generations) > 1 && !a.RetiresAt(0).After(later(next.At, now)) {
		next = Step{ActionRetire, a.RetiresAt(0), "LeavesExpired"}
	}
	if a.Distrust.Before != 0 && !a.Distrust.At.After(later(next.At, now)) {
		next = Step{ActionDistrust, a.Distrust.At, "Deadline"}
	}
	return next
}

// NextRotation returns the rotation that comes if none is requested.
func (a Authority) NextRotation(p Policy) Step {
	signing := a.Signing()
	born, expires := IssuedAt(signing.Root), signing.Root.NotAfter
	step := Step{ActionRotate, born.Add(expires.Sub(born) / 3 * 2), "Scheduled"}

	// The root must outlast a whole leaf, and an adopted one two.
	last := expires.Add(-p.LongestLeaf)
	if !signing.LegacyUntil.IsZero() {
		last = last.Add(-p.LongestLeaf)
	}
	if last.Before(step.At) {
		step = Step{ActionRotate, last, "RootTooShort"}
	}
	step.At = later(step.At, a.canRotateAt(p))
	return step
}

// RetiresAt returns when Generations[i] leaves the bundle unless it is
// distrusted first, or the zero time while it still signs.
func (a Authority) RetiresAt(i int) time.Time {
	if a.Generations[i].StoppedAt.IsZero() {
		return time.Time{}
	}
	var at time.Time
	for _, g := range a.Generations[:i+1] { // oldest first, or the chain would break
		at = later(at, later(g.StoppedAt.Add(g.LongestLeaf+g.Margin), g.LegacyUntil))
	}
	return at
}

// canRotateAt returns the earliest time for a rotation other than a distrust.
func (a Authority) canRotateAt(p Policy) time.Time {
	var at time.Time
	if excess := len(a.Generations) - 1 - maxBridges; excess >= 0 {
		at = a.RetiresAt(excess)
		if a.Generations[excess].Number < a.Distrust.Before {
			at = earlier(at, a.Distrust.At)
		}
	}
	if signing := a.Signing(); signing.PathLimited {
		at = later(at, earlier(signing.LegacyUntil, signing.Root.NotAfter.Add(-2*p.LongestLeaf)))
	}
	return at
}

// Request returns the Authority with a rotation asked for. A plain rotation is
// refused while it would break a peer, with the time at which it no longer will.
func (a Authority) Request(r Rotation, p Policy, now time.Time) (Authority, error) {
	if r < Rotate || r > RotateAndDistrustNow {
		return Authority{}, errors.New("no such kind of rotation")
	}
	if at := a.canRotateAt(p); r == Rotate && now.Before(at) {
		why := fmt.Sprintf("a chain may hold only %d bridges", maxBridges)
		if a.Signing().PathLimited {
			why = "bundles from before the adoption limit the root's path length, so they would refuse a bridge"
		}
		return Authority{}, fmt.Errorf("cannot rotate before %s: %s", at.UTC().Format(time.RFC3339), why)
	}
	a.Requested = max(a.Requested, r)
	return a, nil
}
