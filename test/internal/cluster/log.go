package cluster

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

// A Log collects output. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// NewLog returns a Log whose end is shown if the test fails.
func NewLog(t testing.TB, title string) *Log {
	l := &Log{}
	t.Cleanup(func() {
		if text := l.String(); t.Failed() && text != "" {
			t.Logf("%s:\n%s", title, text[max(0, len(text)-8<<10):])
		}
	})
	return l
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Logger returns a logger that writes here, debugging lines included.
func (l *Log) Logger() logr.Logger {
	return funcr.New(func(name, line string) {
		_, _ = l.Write([]byte(time.Now().Format("15:04:05.000 ") + name + " " + line + "\n"))
	}, funcr.Options{Verbosity: 2})
}
