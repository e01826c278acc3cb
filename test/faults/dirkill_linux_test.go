package faults

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

const writerVariable = "ROTORCA_TEST_WRITER"

var (
	dirRef  = secrets.Ref{Kind: secrets.KindSecret, Namespace: "team", Name: "object"}
	oldData = map[string][]byte{"cert": []byte("old cert"), "key": []byte("old key")}
	newData = map[string][]byte{"cert": []byte("new cert"), "key": []byte("new key"), "added": []byte("new file")}
)

// With writerVariable set, the test binary makes one change to a store and exits.
func init() { //nolint:gochecknoinits // only here is it sure to run on the thread that is traced
	if verb, dir, ok := strings.Cut(os.Getenv(writerVariable), " "); ok {
		_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGTRAP) // tells the tracer to begin
		data := map[string]map[string][]byte{"put": newData}[verb]
		if err := setData(context.Background(), dir, data); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		syscall.Exit(0) // the race detector would wait a second
	}
}

// setData makes the object hold data, or deletes it if that is nil.
func setData(ctx context.Context, dir string, data map[string][]byte) error {
	store, err := secrets.NewDir(dir)
	if err != nil {
		return err
	}
	old, err := store.Get(ctx, dirRef)
	if err != nil && !errors.Is(err, secrets.ErrNotFound) {
		return err
	}
	if data == nil {
		return store.Delete(ctx, old)
	}
	_, err = store.Put(ctx, secrets.Installation{Name: "rotorca", Namespace: "system"}.Object(dirRef, data, old))
	return err
}

// A change is what the writer is asked to do. Nil data is no object.
type change struct {
	before, after map[string][]byte
	// restored says that the store is plain files, as most ways of backing up leave it.
	restored bool
}

// A writer that is stopped has left on disk just what a kill would. So one run
// checks a copy of the store at every step, and further runs really kill it: on
// either side of the step that counts, or in a soak at every one.
func TestDirectoryOutlivesAKillAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]change{
		"create":                      {after: newData},
		"update":                      {before: oldData, after: newData},
		"update of a restored backup": {before: oldData, after: newData, restored: true},
		"delete":                      {before: oldData},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var copies []string
			dir := c.prepare(t)
			c.trace(t, dir, func(int) bool {
				copies = append(copies, copyOf(t, dir, "-P"))
				return false
			})
			made := make([]bool, len(copies))
			for step, dir := range copies {
				made[step] = c.recoverFrom(t, dir, step)
			}
			commit := slices.Index(made, true)
			if commit < 1 || slices.Contains(made[commit:], false) {
				t.Fatalf("the change is not made in one step: %v", made)
			}

			kills := 0
			for step := range made {
				if step == commit-1 || step == commit || os.Getenv("SOAK_TIME") != "" {
					dir := c.prepare(t)
					c.trace(t, dir, func(at int) bool { return at == step })
					if c.recoverFrom(t, dir, step) != made[step] {
						t.Errorf("a kill after step %d leaves something else than a stop does", step)
					}
					kills++
				}
			}
			t.Logf("%d steps, of which step %d makes the change; %d kills", len(made), commit, kills)
		})
	}
}

func (c change) prepare(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	if c.before != nil {
		cluster.Must(t, setData(t.Context(), dir, c.before))
	}
	if c.restored {
		return copyOf(t, dir, "-L")
	}
	return dir
}

func copyOf(t *testing.T, dir, links string) string {
	t.Helper()
	target := filepath.Join(t.TempDir(), "copy")
	cluster.Must(t, exec.Command("cp", "-R", links, dir, target).Run())
	return target
}

// recoverFrom checks that dir holds all of the old data or all of the new, and says
// which. The next write must work, and leave no earlier key behind.
func (c change) recoverFrom(t *testing.T, dir string, step int) (made bool) {
	t.Helper()
	if made = holds(t, dir, c.after); !made && !holds(t, dir, c.before) {
		t.Fatalf("after step %d it holds neither the old data nor the new:\n%s", step, listing(dir))
	}
	last := map[string][]byte{"cert": []byte("last cert"), "key": []byte("last key")}
	cluster.Must(t, setData(t.Context(), dir, last))
	if left := listing(dir); !holds(t, dir, last) || strings.Contains(left, "old key") || strings.Contains(left, "new key") {
		t.Fatalf("after step %d, the next write left:\n%s", step, left)
	}
	return made
}

// holds reports whether both the store and a program that opens the files find
// exactly data, or nothing if that is nil.
func holds(t *testing.T, dir string, data map[string][]byte) bool {
	t.Helper()
	for name := range newData {
		if content, _ := os.ReadFile(filepath.Join(dir, dirRef.Namespace, dirRef.Name, name)); string(content) != string(data[name]) {
			return false
		}
	}
	store, err := secrets.NewDir(dir)
	cluster.Must(t, err)
	obj, err := store.Get(t.Context(), dirRef)
	if errors.Is(err, secrets.ErrNotFound) {
		return data == nil
	}
	cluster.Must(t, err)
	return data != nil && obj.SameData(data) && obj.Labels != nil
}

// trace runs the writer one system call at a time. After each that changes
// anything under dir, it asks whether to kill it.
func (c change) trace(t *testing.T, dir string, kill func(step int) bool) {
	t.Helper()
	verb := "put"
	if c.after == nil {
		verb = "delete"
	}
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	self, err := os.Executable()
	cluster.Must(t, err)
	seen, step, killed := listing(dir), 0, false
	writer, err := os.StartProcess(self, []string{self}, &os.ProcAttr{
		Env: []string{writerVariable + "=" + verb + " " + dir}, Files: []*os.File{nil, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{Ptrace: true, Pdeathsig: syscall.SIGKILL},
	})
	cluster.Must(t, err)
	defer func() { _ = writer.Kill() }() // in case the test fails first

	for traps := 0; ; { // the first comes from exec, and the second from init
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(writer.Pid, &status, 0, nil); errors.Is(err, syscall.EINTR) {
			continue
		} else if err != nil {
			t.Fatal(err)
		}
		if !status.Stopped() {
			if !killed && status.ExitStatus() != 0 {
				t.Fatalf("the writer ended with status %#x", status)
			}
			cluster.Must(t, writer.Release())
			return
		}
		if now := listing(dir); now != seen {
			seen, step, killed = now, step+1, kill(step)
		}
		signal := status.StopSignal()
		if signal == syscall.SIGTRAP { // the tracing's own
			signal, traps = 0, traps+1
		}
		switch {
		case killed:
			cluster.Must(t, writer.Kill())
		case traps < 2:
			cluster.Must(t, syscall.PtraceCont(writer.Pid, int(signal)))
		default:
			cluster.Must(t, syscall.PtraceSyscall(writer.Pid, int(signal)))
		}
	}
}

// listing describes all that is under dir.
func listing(dir string) string {
	var text strings.Builder
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && entry.Type().IsRegular() {
			content, _ = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		fmt.Fprintf(&text, "%s %s%s\n", strings.TrimPrefix(path, dir), target, content)
		return nil
	})
	return text.String()
}
