package atomicdir_test

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rotorca/rotorca/internal/atomicdir"
)

type files = map[string][]byte

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got, err := atomicdir.Read(dir)
	if !maps.EqualFunc(got, want, func(a []byte, b string) bool { return string(a) == b }) {
		t.Errorf("got %.60q, %v; want %q", got, err, want)
	}
}

func wantEntries(t *testing.T, dir string, want int) {
	t.Helper()
	if entries, err := os.ReadDir(dir); len(entries) != want {
		t.Errorf("got the entries %v, %v; want %d", entries, err, want)
	}
}

func TestWriteReplacesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "theirs"), []byte("kept"), 0o600))
	must(t, atomicdir.Write(dir, files{"a": []byte("1"), "b": []byte("1")}, 0o600))
	must(t, atomicdir.Write(dir, files{"b": []byte("2"), "c": nil}, 0o600))
	wantFiles(t, dir, map[string]string{"b": "2", "c": "", "theirs": "kept"})
	wantEntries(t, dir, 5) // with ..data and one version

	must(t, atomicdir.Remove(dir))
	if _, err := atomicdir.Read(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after Remove: %v", err)
	}
}

func TestModes(t *testing.T) {
	for mode, dirMode := range map[fs.FileMode]fs.FileMode{0o600: 0o700, 0o440: 0o750, 0o644: 0o755} {
		dir := t.TempDir()
		must(t, atomicdir.Write(dir, files{"a": nil}, mode))
		for name, want := range map[string]fs.FileMode{"a": mode, "..data": dirMode} {
			info, err := os.Stat(filepath.Join(dir, name))
			if must(t, err); info.Mode().Perm() != want {
				t.Errorf("%s has mode %s, want %s", name, info.Mode(), want)
			}
		}
	}
}

func TestFailedWriteKeepsTheOldFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, atomicdir.Write(dir, files{"a": []byte("1")}, 0o600))
	if atomicdir.Write(dir, files{"a": []byte("2"), "no/such": nil}, 0o600) == nil {
		t.Error("the write succeeded")
	}
	wantFiles(t, dir, map[string]string{"a": "1"})
	wantEntries(t, dir, 3)
}

func TestWriteClearsUpAfterACrash(t *testing.T) {
	dir := t.TempDir()
	must(t, atomicdir.Write(dir, files{"a": []byte("1")}, 0o600))
	must(t, errors.Join(
		os.Mkdir(filepath.Join(dir, "..unfinished"), 0o700),
		os.Symlink("..unfinished", filepath.Join(dir, "..link")),
		os.Symlink("..data/new", filepath.Join(dir, "new")),
	))
	wantFiles(t, dir, map[string]string{"a": "1"})
	must(t, atomicdir.Write(dir, files{"a": []byte("2")}, 0o600))
	wantFiles(t, dir, map[string]string{"a": "2"})
	wantEntries(t, dir, 3)
}

func TestCopyThatFollowedLinks(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "..data"), 0o700))
	for _, name := range []string{"a", "..data/a"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("1"), 0o600))
	}
	wantFiles(t, dir, map[string]string{"a": "1"})
	must(t, atomicdir.Write(dir, files{"a": []byte("2")}, 0o600))
	wantFiles(t, dir, map[string]string{"a": "2"})
}

func TestOversizedFileIsNotRead(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "a"), make([]byte, 1<<20+1), 0o600))
	wantFiles(t, dir, map[string]string{"a": "(1048577 bytes, over the limit of 1048576)"})
}

func TestReadNeverMixesTwoWrites(t *testing.T) {
	dir := t.TempDir()
	write := func(i int) {
		value := []byte(strconv.Itoa(i))
		must(t, atomicdir.Write(dir, files{"first": value, "only-" + string(value): value}, 0o600))
	}
	write(0)
	var done atomic.Bool
	var reader sync.WaitGroup
	defer reader.Wait()
	defer done.Store(true)
	reader.Go(func() {
		for !done.Load() {
			if got, err := atomicdir.Read(dir); len(got) != 2 || got["only-"+string(got["first"])] == nil {
				t.Errorf("read %q, %v", got, err)
				return
			}
		}
	})
	for i := range 100 {
		write(i)
	}
}
