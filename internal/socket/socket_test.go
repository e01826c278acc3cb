package socket

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "s")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func reach(t *testing.T, path string) {
	t.Helper()
	conn, err := Dial(t.Context(), path)
	must(t, err)
	must(t, conn.Close())
}

func TestPathsOfEveryLength(t *testing.T) {
	base := shortDir(t)
	for length := 1; length < 200; length += 3 {
		path := filepath.Join(base, strings.Repeat("d", length), "x.sock")
		must(t, os.Mkdir(filepath.Dir(path), 0o700))
		l, err := Listen(path, 0o640)
		must(t, err)
		reach(t, path)
		if info, err := os.Stat(path); err != nil || info.Mode() != fs.ModeSocket|0o640 {
			t.Errorf("the socket is %v, %v", info, err)
		}

		address, release, err := shortenByLink(path)
		must(t, err)
		reach(t, address)
		release()

		must(t, l.Close())
		if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 1 || left[0].Name() != "x.sock.lock" {
			t.Errorf("left behind: %v", left)
		}
	}
	if _, err := Listen(filepath.Join(base, strings.Repeat("n", 120)), 0o600); err == nil || !strings.Contains(err.Error(), "the limit is 72") {
		t.Errorf("a long file name: %v", err)
	}
}

func TestOnlyOneTakesOverAStaleSocket(t *testing.T) {
	path := filepath.Join(shortDir(t), "x.sock")
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	if _, err := Listen(path, 0o600); !errors.Is(err, ErrBusy) {
		t.Fatalf("while another program listens: %v", err)
	}
	other.SetUnlinkOnClose(false)
	must(t, other.Close())

	won := make(chan net.Listener, 8)
	var rivals sync.WaitGroup
	for range cap(won) {
		rivals.Go(func() {
			if l, err := Listen(path, 0o600); err == nil {
				won <- l
			} else if !errors.Is(err, ErrBusy) {
				t.Error(err)
			}
		})
	}
	if rivals.Wait(); len(won) != 1 {
		t.Fatalf("%d listeners", len(won))
	}
	first := <-won
	must(t, first.Close())
	second, err := Listen(path, 0o600)
	must(t, err)
	defer second.Close()
	must(t, first.Close()) // again, which must not remove its successor's socket
	reach(t, path)
}

func TestAFileIsLeftAlone(t *testing.T) {
	path := filepath.Join(shortDir(t), "notes")
	must(t, os.WriteFile(path, []byte("mine"), 0o600))
	if _, err := Listen(path, 0o600); err == nil || errors.Is(err, ErrBusy) {
		t.Errorf("Listen: %v", err)
	}
	if data, _ := os.ReadFile(path); string(data) != "mine" {
		t.Errorf("the file holds %q", data)
	}
}
