package remote

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/rotorca/rotorca/internal/pemfile"
)

const pollInterval = 500 * time.Millisecond

// A file passes on each good version of a path.
type file struct {
	path   string
	accept func([]byte) error // is given each new version, one at a time

	mu       sync.Mutex
	contents *string
	pipe     bool // as from a shell's <(...), which can be read only once
}

func openFile(path string, accept func([]byte) error) (*file, error) {
	f := &file{path: path, accept: accept}
	if err := f.reload(); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *file) reload() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pipe {
		return nil
	}
	old := f.contents
	info, err := os.Stat(f.path)
	switch {
	case err != nil:
		return err
	case old == nil:
		f.pipe = !info.Mode().IsRegular()
	case !info.Mode().IsRegular(): // opening it might block
		return fmt.Errorf("%s is no longer a regular file", f.path)
	}
	opened, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer func() { _ = opened.Close() }()
	data, err := io.ReadAll(io.LimitReader(opened, pemfile.MaxSize+1))
	if err != nil {
		return err
	}
	if old != nil && *old == string(data) {
		return nil
	}
	if err := f.accept(data); err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	f.contents = new(string(data))
	return nil
}

// poll reloads the files until ctx ends, and logs each new failure.
func poll(ctx context.Context, log logr.Logger, files []*file) {
	failures := make([]string, len(files))
	for pause(ctx, pollInterval) {
		for i, f := range files {
			if err := f.reload(); err == nil {
				failures[i] = ""
			} else if failures[i] != err.Error() {
				failures[i] = err.Error()
				log.Error(err, "Cannot reload a file, and keeping its last good contents")
			}
		}
	}
}

// pause waits, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
