package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// listeners counts the TCP sockets on which a process listens.
func listeners(t *testing.T, pid int) (n int) {
	const listening = "0A"
	sockets := map[string]bool{}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // it may have closed since
		sockets[target] = true
	}
	tables, _ := filepath.Glob(fmt.Sprintf("/proc/%d/net/tcp*", pid))
	for _, table := range tables {
		data, err := os.ReadFile(table)
		cluster.Must(t, err)
		for line := range strings.Lines(string(data)) {
			if f := strings.Fields(line); f[3] == listening && sockets["socket:["+f[9]+"]"] {
				n++
			}
		}
	}
	return n
}

func TestNoPortOpensUnlessAskedFor(t *testing.T) {
	in := install(t)
	for want, args := range [][]string{{"serve"}, {"serve", "--metrics-listen", "127.0.0.1:0"}} {
		serve := in.start(in.Config(), args...)
		serve.AwaitOutput(t, `"msg":"Ready"`)
		if got := listeners(t, serve.Pid()); got != want {
			t.Errorf("%v listens on %d ports", args, got)
		}
	}
}
