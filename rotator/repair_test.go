package rotator_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
)

func TestRotationThatCannotBeStoredDoesNotStopRenewal(t *testing.T) {
	w := newWorld(t)
	r := w.leader(t, rotator.Config{})
	r.ensure(t, "team")
	relent := w.refuse("put", func(namespace string) bool { return !tenants(namespace) })

	w.jump(61 * day)
	if _, err := r.ValidateCA(t.Context()); !errors.Is(err, api.ErrForbidden) {
		t.Errorf("ValidateCA gave %v, want ErrForbidden", err)
	}
	r.awaitMetric(t, 1, "rotorca_issuances_total", "Expired")

	relent()
	if status := r.validate(t); status.Generation != 2 {
		t.Errorf("generation %d signs, want 2", status.Generation)
	}
}

func TestOldSecretThatKeepsComingBackCausesFewWrites(t *testing.T) {
	for name, age := range map[string]func(*testing.T, *world, *replica){
		"Due":     func(_ *testing.T, w *world, _ *replica) { w.jump(5 * day) },
		"Expired": func(_ *testing.T, w *world, _ *replica) { w.jump(8 * day) },
		"Rotated": func(t *testing.T, w *world, r *replica) { r.rotate(t, ca.Rotate, w.now()) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			r := w.leader(t, rotator.Config{Mint: []string{"team"}})
			r.ensure(t, "team")
			old, err := w.Get(t.Context(), r.Installation().Secret("team", "runner"))
			must(t, err)
			age(t, w, r)

			var repairs [10]time.Time
			for i := range repairs {
				eventually(t, "repaired", func() bool {
					current, err := w.Get(t.Context(), old.Ref())
					must(t, err)
					if current.SameData(old.Data) {
						return false
					}
					repairs[i], current.Data = time.Now(), old.Data
					_, err = w.Put(t.Context(), current)
					return err == nil
				})
			}
			if took := repairs[9].Sub(repairs[7]); took < 3*time.Second {
				t.Errorf("the last two repairs took %s together, want three seconds each", took)
			}
		})
	}
}

func TestFileEditedInPlaceIsRepaired(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"overwritten": func(path string) error { return os.WriteFile(path, []byte("junk"), 0o600) },
		"removed":     os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			w, dir := newWorld(t), t.TempDir()
			var err error
			w.Store, err = secrets.NewDir(dir)
			must(t, err)
			r := w.leader(t, rotator.Config{})
			must(t, damage(filepath.Join(dir, "team", r.ensure(t, "team").SecretName, "tls.key")))
			r.awaitMetric(t, 1, "rotorca_issuances_total", "Damaged")
		})
	}
}

func TestReplicaThatWasOutOfTouchWaitsBeforeItRestores(t *testing.T) {
	w := newWorld(t)
	r := w.follower(t, rotator.Config{Profiles: []rotator.Profile{{Lifetime: 10 * time.Second}}})
	before := r.validate(t)
	relent := w.refuse("get", everywhere)
	time.Sleep(3 * time.Second) // over half of the five that it may sign for
	for _, ref := range []secrets.Ref{r.Installation().CASecret(), r.Installation().TrustConfigMap()} {
		obj, err := w.Store.Get(t.Context(), ref)
		must(t, err)
		must(t, w.Delete(t.Context(), obj))
	}

	relented := time.Now()
	relent()
	eventually(t, "restored", func() bool {
		status, err := r.ValidateCA(t.Context())
		if errors.Is(err, api.ErrCAUnusable) && !strings.Contains(err.Error(), "may be out of date") {
			t.Fatal(err)
		}
		return err == nil && string(status.Bundle) == string(before.Bundle)
	})
	if waited := time.Since(relented); waited < 2500*time.Millisecond {
		t.Errorf("it restored after %s, before a replica in touch was sure to have looked", waited)
	}
}

// Between its reads of the ConfigMap and of the Secret, another replica makes the
// CA, and the Secret is lost.
func TestSlowReadMakesNoSecondCA(t *testing.T) {
	w := newWorld(t)
	slow, err := rotator.New(w, rotator.Config{})
	must(t, err)
	secret := slow.Installation().CASecret()
	reading, resume := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reading)
		select {
		case <-resume:
		case <-t.Context().Done():
		}
	})
	w.refusal.Store(new(func(_ string, ref secrets.Ref) error {
		if ref == secret {
			hold()
		}
		return nil
	}))
	run(t, slow.Start)
	<-reading

	(&world{Store: w.Store}).follower(t, rotator.Config{}).stop()
	obj, err := w.Store.Get(t.Context(), secret)
	must(t, err)
	must(t, w.Delete(t.Context(), obj))
	close(resume)

	if _, err := slow.ValidateCA(t.Context()); !errors.Is(err, api.ErrCAUnusable) {
		t.Errorf("ValidateCA: %v, want ErrCAUnusable", err)
	}
	if _, err := w.Store.Get(t.Context(), secret); !errors.Is(err, secrets.ErrNotFound) {
		t.Errorf("reading the CA Secret: %v, want it to be still missing", err)
	}
}

func TestSomebodyElsesConfigMapIsNotTakenForTheMirror(t *testing.T) {
	w := newWorld(t)
	r := w.follower(t, rotator.Config{})
	mirror, err := w.Get(t.Context(), r.Installation().TrustConfigMap())
	must(t, err)
	mirror.Annotations, mirror.Data = nil, map[string][]byte{"theirs": []byte("theirs")}
	theirs, err := w.Put(t.Context(), mirror)
	must(t, err)

	run(t, r.Lead)
	eventually(t, "a complaint", func() bool {
		count, _ := r.metric(t, "rotorca_errors_total", string(api.ErrForeignSecret))
		return count > 0
	})
	if now, err := w.Get(t.Context(), theirs.Ref()); err != nil || now.ResourceVersion != theirs.ResourceVersion {
		t.Errorf("it has been written, or reading it failed: %v", err)
	}
	r.ensure(t, "team")
}

func TestTenantCannotMakeARenewalOverdueWithOldDates(t *testing.T) {
	w := newWorld(t)
	elsewhere, err := secrets.NewDir(t.TempDir())
	must(t, err)
	past := &world{Store: elsewhere}
	past.jump(-30 * day)
	forged, err := past.follower(t, rotator.Config{}).Secret(t.Context(), api.Request{Namespace: "team"})
	must(t, err)

	r := w.leader(t, rotator.Config{})
	obj, err := w.Get(t.Context(), r.Installation().Secret("team", r.ensure(t, "team").Profile))
	must(t, err)
	w.refuse("put", tenants)
	obj.Data = forged.Data
	_, err = w.Store.Put(t.Context(), obj)
	must(t, err)
	r.awaitMetric(t, 1, "rotorca_secrets", "damaged")
	if overdue, _ := r.metric(t, "rotorca_renewals_overdue"); overdue != 0 {
		t.Errorf("%v renewals are overdue", overdue)
	}
}
