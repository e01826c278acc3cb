package recovery_test

import (
	"bytes"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/manual"
)

func checkPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	cluster.Must(t, err)
	if info.Mode().Perm()&0o077 != 0 {
		t.Errorf("%s has mode %s", path, info.Mode())
	}
}

func TestRestoreWhereNothingIsLeft(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.shell.Run(t, page, "Back up")
	checkPrivate(t, filepath.Join(s.shell.Dir, "rotorca-ca.yaml"))
	s.replica.Stop()
	s.shell.Run(t, page, "Start afresh")

	s.shell.Run(t, page, "Restore")
	s.start(t)
	s.checkUndisturbed(t)
	if annotations := s.caSecret(t).Annotations; len(annotations) != 1 {
		t.Errorf("the restored Secret has %d annotations, want only the owner's", len(annotations))
	}
}

func TestBackupFromBeforeARotation(t *testing.T) {
	t.Parallel()
	for name, retired := range map[string]bool{"still trusted": false, "retired": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.shell.Run(t, page, "Back up")
			s.rotate(t, ca.Rotate)
			if retired {
				s.clock.Jump(8*24*time.Hour, s.replica.Tap)
				_, err := s.replica.ValidateCA(t.Context())
				cluster.Must(t, err)
			}
			before := cluster.Credential(t, s.secret(t))
			s.replica.Stop()

			s.shell.Run(t, page, "From a backup that is out of date")
			s.start(t)
			after := cluster.Credential(t, s.secret(t))
			if after.Leaf().CheckSignatureFrom(cluster.Credential(t, s.minted).Roots()[0]) != nil {
				t.Error("the restored generation did not reissue the Secret")
			}
			if err := errors.Join(s.verify(before, after), s.verify(after, before)); (err != nil) != retired {
				t.Errorf("credentials from before and after the restore, verifying each other: %v", err)
			}
		})
	}
}

func (s *site) verify(holder, verifier *mtls.Credential) error {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: s.clock.Now()}
	for _, root := range verifier.Roots() {
		options.Roots.AddCert(root)
	}
	for _, bridge := range holder.Chain()[1:] {
		options.Intermediates.AddCert(bridge)
	}
	_, err := holder.Leaf().Verify(options)
	return err
}

func TestStartAfresh(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.replica.Stop()
	cluster.Must(t, s.Client.Delete(t.Context(), s.caSecret(t)))
	s.shell.Run(t, page, "Start afresh")
	s.start(t)

	cluster.Eventually(t, func() error { // with no trigger
		if bytes.Equal(s.Secret(t, s.minted.Namespace, s.minted.Name).Data["ca.crt"], s.minted.Data["ca.crt"]) {
			return errors.New("the tenant's Secret has the old CA")
		}
		return nil
	})
	if s.call(t) == nil {
		t.Error("a runner with the old CA's files is still trusted")
	}
	s.runner = cluster.StartRunner(t, cluster.Credential(t, s.secret(t)))
	cluster.Must(t, s.call(t))
}

func TestDirectoryStore(t *testing.T) {
	t.Parallel()
	shell := manual.Shell{Dir: t.TempDir(), Namespace: "rotorca-system"}
	store := filepath.Join(shell.Dir, ".rotorca")
	serve := func(mint string) *cluster.Process {
		return cluster.Rotorca(t, "serve", "--dir", store, "--namespace", shell.Namespace, "--mint", mint)
	}
	awaitBundle := func(namespace string) (bundle []byte) {
		cluster.Eventually(t, func() (err error) {
			bundle, err = os.ReadFile(filepath.Join(store, namespace, "rotorca-runner", "ca.crt"))
			return err
		})
		return bundle
	}
	first := serve("a")
	bundle := awaitBundle("a")
	shell.Run(t, page, "Back up the directory")
	checkPrivate(t, filepath.Join(shell.Dir, "rotorca-ca.tar"))
	first.Stop(t)

	cluster.Must(t, os.RemoveAll(filepath.Join(store, shell.Namespace, "rotorca-ca")))
	lost := serve("b")
	lost.AwaitOutput(t, "restore the Secret")
	lost.Stop(t)

	for _, namespace := range []string{"b", "c"} {
		shell.Run(t, page, "Restore the directory")
		restored := serve(namespace)
		if !bytes.Equal(awaitBundle(namespace), bundle) {
			t.Errorf("%s has another CA", namespace)
		}
		restored.Stop(t)
		checkPrivate(t, store)
		checkPrivate(t, filepath.Join(store, shell.Namespace, "rotorca-ca", "ca.key"))
		cluster.Must(t, os.RemoveAll(store)) // the second time, nothing at all is left
	}
}
