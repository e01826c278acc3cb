package rotator

import (
	"bytes"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rotorca/rotorca/secrets"
)

func TestInventoryOrdersWhatItIsTold(t *testing.T) {
	k := key{"team", "runner"}
	ours := func(version int) *secrets.Object {
		obj := testInstallation.Object(testInstallation.Secret(k.namespace, k.profile), map[string][]byte{"tls.crt": {1}}, nil)
		obj.ResourceVersion = strconv.Itoa(version)
		return obj
	}
	theirs := func(version int) *secrets.Object {
		obj := ours(version)
		obj.Annotations = nil
		return obj
	}
	now := func() time.Time { // a moment distinct from all others
		time.Sleep(time.Millisecond)
		defer time.Sleep(time.Millisecond)
		return time.Now()
	}
	type state struct {
		presence presence
		wanted   bool
		version  uint64
	}

	for name, c := range map[string]struct {
		tell func(scope)
		want state
	}{
		"a late event does not undo a write": {func(s scope) {
			s.inv.learn(k, ours(7), now(), nil)
			s.Changed(ours(6))
			s.Deleted(ours(6))
		}, state{owned, true, 7}},
		"a list that began before a write does not undo it": {func(s scope) {
			began := now()
			s.inv.learn(k, ours(7), now(), nil)
			s.Listed(nil, began)
			s.Listed([]*secrets.Object{ours(5)}, began)
		}, state{owned, true, 7}},
		"a later list counts even if versions went back": {func(s scope) {
			s.Listed([]*secrets.Object{ours(2)}, now())
		}, state{owned, true, 2}},
		"a deletion is to be repaired": {func(s scope) { s.Deleted(ours(6)) }, state{absent, true, 6}},
		"a release is not":             {func(s scope) { s.Deleted(ours(6).AsReleased()) }, state{absent, false, 6}},
		"a read that finds nothing waits for the watch": {func(s scope) {
			s.inv.learn(k, nil, now(), nil)
		}, state{vanished, true, 5}},
		"and the watch then tells of the release": {func(s scope) {
			s.inv.learn(k, nil, now(), nil)
			s.Changed(ours(6).AsReleased())
			s.Deleted(ours(7).AsReleased())
		}, state{absent, false, 7}},
		"a late event does not bring a Secret back": {func(s scope) {
			s.Deleted(ours(7))
			s.Changed(ours(6))
		}, state{absent, true, 7}},
		"a read does not hide that a slow list lacks the Secret": {func(s scope) {
			began := now()
			s.inv.learn(k, nil, now(), nil)
			s.Listed(nil, began)
		}, state{absent, true, 5}},
		"unless it was there after the list began": {func(s scope) {
			began := now()
			s.inv.learn(k, ours(7), now(), nil)
			s.inv.learn(k, nil, now(), nil)
			s.Listed(nil, began)
		}, state{vanished, true, 7}},
		"an event after a list counts even if versions went back": {func(s scope) {
			s.Deleted(ours(7).AsReleased())
			s.Listed(nil, now())
			s.Changed(ours(2))
		}, state{owned, true, 2}},
		"a Secret that loses its mark is still wanted": {func(s scope) { s.Changed(theirs(6)) }, state{foreign, true, 6}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := scope{newInventory(testInstallation, func(key, *entry, *entry) {}), key{profile: k.profile}}
				s.Listed([]*secrets.Object{ours(5)}, now())
				c.tell(s)
				e, watched := s.inv.get(k)
				if got := (state{e.presence, e.wanted, e.version}); got != c.want || !watched {
					t.Errorf("got %+v, watched %t; want %+v", got, watched, c.want)
				}
			})
		})
	}

	t.Run("memory", func(t *testing.T) {
		s := scope{newInventory(testInstallation, func(key, *entry, *entry) {}), key{profile: k.profile}}
		s.Changed(theirs(1))
		if e, _ := s.inv.get(k); e != nil {
			t.Errorf("somebody else's Secret has the entry %+v", e)
		}
		huge := ours(2)
		huge.Data["junk"] = bytes.Repeat([]byte("x"), maxKeptData)
		s.Changed(huge)
		if e, _ := s.inv.get(k); e.obj.Data != nil {
			t.Error("an oversized Secret's data is kept")
		}
		s.Deleted(ours(3))
		s.inv.expire(now(), true)
		if len(s.inv.snapshot()) != 1 {
			t.Error("the leader forgot a Secret that it has to repair")
		}
		s.inv.expire(now(), false)
		if len(s.inv.snapshot()) != 0 {
			t.Error("a follower keeps a deleted Secret for ever")
		}
	})
}
