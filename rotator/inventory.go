package rotator

import (
	"bytes"
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/rotorca/rotorca/secrets"
)

// maxKeptData is several times the largest Secret that rotorca writes. A larger
// one is damaged in any case, and its data is not worth a tenant's say over memory.
const maxKeptData = 128 << 10

// The inventory is a replica's cache of tenants' Secrets. It is fed by the
// watches and by the replica's own reads and writes, which may overtake them.
type inventory struct {
	installation secrets.Installation
	// changed is called with the lock held, so that calls are in order.
	changed func(k key, old, now *entry)

	mu      sync.RWMutex
	entries map[key]*entry
	// watched holds when each scope's latest list began. No namespace means all.
	watched map[key]time.Time
	// latest lends the next Secret the parts that are the same in all of them.
	latest *secrets.Object
}

func newInventory(installation secrets.Installation, changed func(k key, old, now *entry)) *inventory {
	return &inventory{
		installation: installation, changed: changed,
		entries: map[key]*entry{}, watched: map[key]time.Time{}, latest: &secrets.Object{},
	}
}

// get returns an entry or nil, and whether a watch stands behind that answer.
func (inv *inventory) get(k key) (e *entry, watched bool) {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.entries[k], !inv.watched[key{profile: k.profile}].IsZero() || !inv.watched[k].IsZero()
}

func (inv *inventory) snapshot() map[key]*entry {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return maps.Clone(inv.entries)
}

// learn records the answer to a request that began at the given time, and
// returns the entry for it, even if the inventory knows a later one. A nil
// object is a Secret that was not found.
func (inv *inventory) learn(k key, obj *secrets.Object, began time.Time, v *verdict) *entry {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if obj == nil {
		return inv.remove(k, vanished, began)
	}
	e := inv.put(k, obj, began, true)
	if v != nil {
		e.verdict.Store(v)
	}
	return e
}

// put records obj, unless the entry is later. An answer to a request is later
// than all that was seen before the request began, even if the store has been
// restored and its versions have gone back.
func (inv *inventory) put(k key, obj *secrets.Object, began time.Time, announce bool) *entry {
	old := inv.entries[k]
	if old != nil && old.version == obj.Version() && old.presence > vanished && !edited(old.obj, obj) {
		return old
	}
	e := &entry{version: obj.Version(), seenAt: time.Now()}
	switch {
	case !inv.installation.Owns(obj):
		e.presence, e.wanted = foreign, old != nil && old.wanted
	case obj.Released():
		e.presence, e.obj = released, inv.compact(obj)
	default:
		e.presence, e.obj, e.wanted = owned, inv.compact(obj), true
	}
	switch {
	case old == nil && e.presence == foreign:
	case old == nil && !announce:
		inv.entries[k] = e
	case old == nil || e.version > old.version || old.seenAt.Before(began):
		inv.replace(k, old, e)
	}
	return e
}

// edited reports whether a kept object's data has changed under the same
// version, as a file in a directory can.
func edited(kept, now *secrets.Object) bool {
	return kept != nil && kept.Data != nil && !kept.SameData(now.Data)
}

// remove records that a request which began at the given time found no Secret.
func (inv *inventory) remove(k key, how presence, began time.Time) *entry {
	old := inv.entries[k]
	if old == nil || old.presence <= how {
		return old
	}
	e := &entry{presence: how, wanted: old.wanted, version: old.version, seenAt: time.Now(), lastThere: old.seenAt}
	if old.presence == vanished {
		e.lastThere = old.lastThere // no event follows a list that already lacks the Secret
	}
	if e.lastThere.Before(began) {
		inv.replace(k, old, e)
	}
	return e
}

func (inv *inventory) replace(k key, old, e *entry) {
	inv.entries[k] = e
	inv.changed(k, old, e)
}

// compact returns a copy of obj that takes less memory.
func (inv *inventory) compact(obj *secrets.Object) *secrets.Object {
	kept := *obj
	if maps.Equal(kept.Labels, inv.latest.Labels) {
		kept.Labels = inv.latest.Labels
	}
	if maps.Equal(kept.Annotations, inv.latest.Annotations) {
		kept.Annotations = inv.latest.Annotations
	}
	kept.Data = make(map[string][]byte, 3)
	size := 0
	for name, value := range obj.Data {
		if size += len(name) + len(value); size > maxKeptData {
			kept.Data = nil
			break
		}
		if bytes.Equal(value, inv.latest.Data[name]) {
			value = inv.latest.Data[name]
		}
		kept.Data[name] = value
	}
	inv.latest = &kept
	return &kept
}

// expect notes a Secret that is to be minted with no trigger, so that it counts
// as missing if that fails.
func (inv *inventory) expect(k key) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if old := cmp.Or(inv.entries[k], &entry{}); old.obj == nil {
		inv.entries[k] = &entry{presence: old.presence, wanted: true, version: old.version, seenAt: time.Now(), lastThere: old.lastThere}
	}
}

// abandon stops wanting a Secret that is not there.
func (inv *inventory) abandon(k key) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if old := inv.entries[k]; old != nil && old.obj == nil {
		inv.entries[k] = &entry{presence: absent, version: old.version, seenAt: time.Now()}
	}
}

// expire drops the entries of Secrets that went before the given time. They were
// kept to outlast late events, and by a follower in case it came to lead.
func (inv *inventory) expire(before time.Time, leading bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	maps.DeleteFunc(inv.entries, func(_ key, e *entry) bool {
		return e.obj == nil && e.seenAt.Before(before) && (!e.wanted || !leading)
	})
}

// A scope is the [secrets.Watcher] for one profile, in one namespace or in all.
type scope struct {
	inv *inventory
	key
}

func (s scope) holds(k key) bool {
	return k.profile == s.profile && (s.namespace == "" || s.namespace == k.namespace)
}

func (s scope) Listed(objects []*secrets.Object, began time.Time) {
	s.inv.mu.Lock()
	defer s.inv.mu.Unlock()
	listed := make(map[string]bool, len(objects))
	for _, obj := range objects {
		listed[obj.Namespace] = true
		s.inv.put(key{obj.Namespace, s.profile}, obj, began, !s.inv.watched[s.key].IsZero())
	}
	for k := range s.inv.entries {
		if s.holds(k) && !listed[k.namespace] {
			s.inv.remove(k, absent, began)
		}
	}
	s.inv.watched[s.key] = began
}

// Changed takes an event to be later than all that was seen before the list.
func (s scope) Changed(obj *secrets.Object) {
	s.inv.mu.Lock()
	defer s.inv.mu.Unlock()
	s.inv.put(key{obj.Namespace, s.profile}, obj, s.inv.watched[s.key], true)
}

func (s scope) Deleted(obj *secrets.Object) {
	s.inv.mu.Lock()
	defer s.inv.mu.Unlock()
	k := key{obj.Namespace, s.profile}
	if old := s.inv.entries[k]; old != nil && old.version <= obj.Version() {
		s.inv.replace(k, old, &entry{presence: absent, wanted: old.wanted && !obj.Released(), version: obj.Version(), seenAt: time.Now()})
	}
}

// unwatch says that the scope's watch has ended.
func (s scope) unwatch() {
	s.inv.mu.Lock()
	defer s.inv.mu.Unlock()
	delete(s.inv.watched, s.key)
}

// forget drops all that is known of a profile that no longer exists.
func (inv *inventory) forget(profile string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	maps.DeleteFunc(inv.entries, func(k key, _ *entry) bool { return k.profile == profile })
}
