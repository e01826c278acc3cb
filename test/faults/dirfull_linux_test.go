package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// A disk is a way to make a process's writes fail part of the way through.
type disk struct {
	complaint string
	// wrap goes before the command.
	wrap []string
	fill func(t *testing.T, pid int, dir string) (free func())
}

func TestDirectoryOutlivesAFullDisk(t *testing.T) {
	t.Parallel()
	for name, d := range map[string]func(dir string) disk{"tmpfs": smallDisk, "file size limit": limitedDisk} {
		dir := t.TempDir()
		d := d(dir)
		if output, err := exec.Command("env", append(d.wrap, "true")...).CombinedOutput(); err != nil {
			t.Logf("this user cannot mount a tmpfs, so the file size limit stands in: %v: %s", err, output)
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			outliveFullDisk(t, d, dir)
		})
	}
}

// smallDisk is a tmpfs in a mount namespace of the process's own.
func smallDisk(dir string) disk {
	return disk{
		complaint: syscall.ENOSPC.Error(),
		wrap:      []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=256k,mode=700 tmpfs "$0" && exec "$@"`, dir},
		fill: func(t *testing.T, _ int, dir string) func() {
			ballast := filepath.Join(dir, ".ballast")
			if err := os.WriteFile(ballast, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("filling the disk gave %v", err)
			}
			info, err := os.Stat(ballast)
			cluster.Must(t, err)
			cluster.Must(t, os.Truncate(ballast, info.Size()-int64(os.Getpagesize()))) // room for one file
			return func() { cluster.Must(t, os.Remove(ballast)) }
		},
	}
}

// limitedDisk needs no privilege.
func limitedDisk(string) disk {
	return disk{
		complaint: syscall.EFBIG.Error(),
		fill: func(t *testing.T, pid int, _ string) func() {
			var before unix.Rlimit
			cluster.Must(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &before))
			cluster.Must(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 400, Max: before.Max}, nil))
			return func() { cluster.Must(t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &before, nil)) }
		},
	}
}

// outliveFullDisk keeps the disk full through a renewal and a rotation.
func outliveFullDisk(t *testing.T, d disk, dir string) {
	installation := secrets.Installation{Name: "rotorca", Namespace: "system"}
	cmd := cluster.Command(t, "serve", "--dir", dir, "--namespace", installation.Namespace, "--mint", "team", "--leaf-lifetime", "10s", "--ca-lifetime", "10m")
	wrapped := exec.Command("env", slices.Concat(d.wrap, cmd.Args)...)
	wrapped.Env = cmd.Env
	serve := cluster.StartProcess(t, wrapped)
	serve.AwaitOutput(t, "Issued")
	dir = fmt.Sprintf("/proc/%d/root%s", serve.Pid(), dir) // as it sees it
	store, err := secrets.NewDir(dir)
	cluster.Must(t, err)

	// read fails the test unless the CA and the Secret are whole, and belong together.
	read := func() (*secrets.State, time.Time) {
		obj, err := store.Get(t.Context(), installation.Secret("team", "runner"))
		cluster.Must(t, err)
		state, _, err := installation.Read(t.Context(), store, installation.CASecret())
		cluster.Must(t, err)
		finding := state.Examine(obj, state.Profiles[0])
		if finding.Cause != "" && finding.Cause != ca.Rotated && finding.Cause != ca.TrustChanged {
			t.Fatalf("the Secret is %s", finding.Cause)
		}
		if finding.Cause != "" {
			return state, time.Time{}
		}
		return state, finding.NotAfter
	}

	// The request has to be stored before the disk is full, and seen after.
	serve.Signal(t, syscall.SIGSTOP)
	before, err := installation.RequestRotation(t.Context(), store, ca.Rotate, time.Now())
	cluster.Must(t, err)
	free := d.fill(t, serve.Pid(), dir)
	serve.Signal(t, syscall.SIGCONT)

	for _, what := range []string{"Cannot keep the CA", "Cannot keep a Secret"} {
		cluster.Eventually(t, func() error {
			if state, _ := read(); state.Revision != before.Revision {
				t.Fatalf("revision %d was stored on a full disk", state.Revision)
			}
			for line := range strings.Lines(serve.Stderr.String()) {
				if strings.Contains(line, what) && strings.Contains(line, d.complaint) {
					return nil
				}
			}
			return fmt.Errorf("no line says %q and %q", what, d.complaint)
		})
	}

	free()
	cluster.Eventually(t, func() error {
		state, notAfter := read()
		if state.Authority.Signing().Number != 2 || time.Now().After(notAfter) {
			return errors.New("the rotation is not through")
		}
		if bridge := state.Authority.Signing().Bridge; bridge == nil || bridge.CheckSignatureFrom(before.Authority.Signing().Root) != nil {
			t.Fatal("the new generation has no bridge from the old")
		}
		return nil
	})
	if status := serve.Stop(t); status != 0 {
		t.Errorf("exit status %d", status)
	}
}
