package webhook

import (
	"testing"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

// The rotator here never runs, and so is as stale as one can be.
func TestStoredStateIsNoOlderThanWhatWasSeen(t *testing.T) {
	store, err := secrets.NewDir(t.TempDir())
	must(t, err)
	rot, err := rotator.New(store, rotator.Config{Name: installation.Name, Namespace: installation.Namespace})
	must(t, err)
	stored := &storedState{rotator: rot}
	if _, err := stored.since(t.Context(), time.Now()); err == nil {
		t.Error("a State was confirmed with nothing stored")
	}

	first := newState(t, nil)
	second := rotated(t, first, ca.RotateAndDistrustNow, start)
	third := rotated(t, second, ca.Rotate, start)
	objects := map[secrets.Kind]*secrets.Object{}
	for _, step := range []struct {
		name                 string
		secret, mirror, want *secrets.State
	}{
		{"both agree", first, first, first},
		{"the mirror lags", second, first, second},
		{"the Secret is an old backup", first, third, third},
	} {
		for kind, state := range map[secrets.Kind]*secrets.State{secrets.KindSecret: step.secret, secrets.KindConfigMap: step.mirror} {
			obj, err := state.Encode(kind, objects[kind])
			must(t, err)
			objects[kind], err = store.Put(t.Context(), obj)
			must(t, err)
		}
		got, err := stored.since(t.Context(), time.Now())
		must(t, err)
		if got.Revision != step.want.Revision || got.Authority.Key != nil || stored.known() != got {
			t.Errorf("%s: got revision %d, want %d, remembered and without its key", step.name, got.Revision, step.want.Revision)
		}
	}
}
