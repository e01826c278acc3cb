package rotator

import (
	"sync/atomic"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

// A key names a tenant's Secret.
type key struct{ namespace, profile string }

// A presence is what stands under a Secret's name.
type presence int

const (
	// absent is nothing. If the entry is wanted, the watch has seen the Secret
	// go without a release.
	absent presence = iota
	// vanished is nothing, by a read that is ahead of the watch. The Secret may
	// have been released, so it is not repaired until the watch has caught up.
	vanished
	// owned is the installation's Secret, in whatever condition.
	owned
	// released is its Secret, marked to be deleted.
	released
	// foreign is somebody else's Secret.
	foreign
)

// An entry is what a replica knows of one Secret. Only its verdict ever changes.
type entry struct {
	presence presence
	// wanted says that the Secret was minted and has not been released since.
	wanted bool
	// obj is set if it is owned or released.
	obj     *secrets.Object
	version uint64
	seenAt  time.Time
	// lastThere is the seenAt of a vanished Secret's last sighting.
	lastThere time.Time

	verdict atomic.Pointer[verdict]
}

// A verdict is an entry's Finding, which costs a signature check to reach.
type verdict struct {
	secrets.Finding
	under *terms
	// soundUnder is the latest terms under which nothing was wrong, or nil.
	soundUnder *terms
}

// judge returns the verdict on an owned Secret.
func (e *entry) judge(t *terms, p Profile) *verdict {
	old := e.verdict.Load()
	if old != nil && old.under == t {
		return old
	}
	v := &verdict{under: t}
	if old != nil {
		v.Finding, v.soundUnder = old.Finding, old.soundUnder
	}
	switch {
	case v.soundUnder == nil || v.soundUnder.signer().Equal(t.signer()):
		v.Finding = t.state.Examine(e.obj, p)
	case t.trusts(v.soundUnder.signer()):
		v.Cause = ca.Rotated
	default:
		v.Cause = ca.Untrusted
	}
	if v.Cause == "" {
		v.soundUnder = t
	}
	e.verdict.Store(v)
	return v
}

// need returns why the Secret has to be written, or "". The entry may be nil.
func (e *entry) need(t *terms, p Profile, minValidity time.Duration, now time.Time) ca.Cause {
	if e == nil || e.presence != owned {
		return ca.Missing
	}
	v := e.judge(t, p)
	if v.Cause != "" {
		return v.Cause
	}
	if cause := t.state.Authority.Aged(v.RenewAt, v.NotAfter, now); cause != "" {
		return cause
	}
	if v.NotAfter.Sub(now) < minValidity {
		return tooShort
	}
	return ""
}

// tooShort is the cause of an issue for a Request's MinValidity.
const tooShort ca.Cause = "MinValidity"

// serviceable reports whether a Secret that ought to be replaced still works.
func (e *entry) serviceable(t *terms, p Profile, minValidity time.Duration, now time.Time) bool {
	if e == nil || e.presence != owned {
		return false
	}
	v := e.judge(t, p)
	return v.soundUnder != nil && v.Cause != ca.ProfileChanged && v.NotAfter.Sub(now) > minValidity &&
		t.trusts(v.soundUnder.signer()) && t.state.Authority.Epoch == v.soundUnder.state.Authority.Epoch &&
		t.state.Settings.Equal(v.soundUnder.state.Settings) //nolint:staticcheck // State.Equal would read as comparing more.
}

// routine reports whether a cause arises by itself. Any other shows that
// somebody has changed the Secret, or knows a later CA.
func routine(cause ca.Cause) bool {
	return cause == ca.Due || cause == ca.Expired || cause == ca.Rotated || cause == tooShort
}

// revision returns the Revision of an [api.Change] to this entry, which may be nil.
func (e *entry) revision() string {
	if e == nil || e.obj == nil {
		return ""
	}
	if v := e.verdict.Load(); v != nil {
		return v.Revision
	}
	return e.obj.Revision()
}
