package faults

import (
	"errors"
	"strings"
	"time"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func deleteCA(w *world) {
	w.remove(w.installation.CASecret())
	w.within(promptly, w.settled)
}

func deleteCAAndMirror(w *world) {
	w.remove(w.installation.CASecret(), w.installation.TrustConfigMap())
	w.within(promptly, w.settled)
}

// rollBackCA restores a backup from before a distrust: first the CA Secret alone,
// and then the ConfigMap with it.
func rollBackCA(w *world) {
	backup := []*secrets.Object{w.get(w.installation.CASecret()), w.get(w.installation.TrustConfigMap())}
	w.rotate(ca.RotateAndDistrustNow)
	for _, objects := range [][]*secrets.Object{backup[:1], backup} {
		w.converge()
		w.ledger.tamper(secrets.Ref{}, func() {
			for _, old := range objects {
				obj := w.get(old.Ref())
				obj.Data = old.Data
				_, err := w.store.Put(w.t.Context(), obj)
				cluster.Must(w.t, err)
			}
		})
		w.within(promptly, w.settled)
	}
}

// loseCA leaves nobody with the CA in memory. New replicas must wait for the
// backup, and not make another.
func loseCA(w *world) {
	w.stopAll()
	backup := w.get(w.installation.CASecret())
	w.remove(backup.Ref())
	w.startAll()
	for _, r := range w.running {
		w.awaitRefusal(r, "restore the Secret")
	}
	_, err := w.store.Put(w.t.Context(), w.installation.Object(backup.Ref(), backup.Data, nil))
	cluster.Must(w.t, err)
}

// loseCAToStaleReplica deletes both objects, and lets the first replica to notice
// be one that has slept through a distrust. It must leave the restore to the others.
func loseCAToStaleReplica(w *world) {
	stale := w.follower()
	wake, outOfTouch := w.freeze(stale), time.After(31*time.Second)
	w.rotate(ca.RotateAndDistrustNow)
	<-outOfTouch

	defer each(w.others(stale), func(r *replica) func() {
		_, err := r.issuer.ValidateCA(w.t.Context())
		cluster.Must(w.t, err)
		return r.tap.Hold(cluster.Request{Verb: "get", Resource: "configmaps"})
	})()
	w.remove(w.installation.CASecret(), w.installation.TrustConfigMap())
	wake()
	w.awaitRefusal(stale, "may be out of date")
}

func (w *world) awaitRefusal(r *replica, saying string) {
	w.t.Helper()
	cluster.Eventually(w.t, func() error {
		if _, err := r.issuer.ValidateCA(w.t.Context()); !errors.Is(err, api.ErrCAUnusable) || !strings.Contains(err.Error(), saying) {
			return errors.Join(errors.New(r.String()+" does not say: "+saying), err)
		}
		return nil
	})
}
