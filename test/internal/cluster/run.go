package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// suite is what the tests of one package share. Run sets it up.
var suite struct {
	dir     string
	cluster func() (*Cluster, error)
	builds  sync.Map // package path to func() (string, error)
}

// Run runs a package's tests, cleans up, and returns the exit status. Call it
// from TestMain. The flags, each "name=value", are for the [Shared] API server.
func Run(m interface{ Run() int }, apiServerFlags ...string) int {
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())

	dir, err := os.MkdirTemp("", "rotorca-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	reap, err := startReaper(dir)
	if err != nil {
		fmt.Fprintln(os.Stderr, "start the reaper:", err)
		return 1
	}
	defer reap()

	suite.dir = dir
	suite.cluster = sync.OnceValues(func() (*Cluster, error) { return start(apiServerFlags) })
	return m.Run()
}

// startReaper starts a shell that waits for this process to end or to call
// reap. It then kills each process that has a pid file in dir, and removes dir.
// So not even a panic or a timeout leaves an API server behind.
func startReaper(dir string) (reap func(), err error) {
	const script = `read -r _; for f in "$1"/*.pid; do kill -KILL "$(cat "$f")"; done; rm -rf "$1" || { sleep 1; rm -rf "$1"; }`
	cmd := exec.Command("sh", "-c", script, "reaper", dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	alive, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = alive.Close()
		_ = cmd.Wait()
	}, nil
}

func suiteDir(t testing.TB) string {
	t.Helper()
	if suite.dir == "" {
		t.Fatal("this package needs: func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }")
	}
	return suite.dir
}

// Root returns the root of the repository.
func Root(t testing.TB) string {
	t.Helper()
	root, err := moduleRoot()
	Must(t, err)
	return root
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.mod above the working directory: %w", os.ErrNotExist)
})

// Tool returns the path of a program, looking in $KUBEBUILDER_ASSETS, then in
// .tools/bin, then on PATH. A missing one fails the test.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := findTool(name)
	Must(t, err)
	return path
}

func findTool(name string) (string, error) {
	var candidates []string
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		candidates = append(candidates, filepath.Join(assets, name))
	}
	if root, err := moduleRoot(); err == nil {
		candidates = append(candidates, filepath.Join(root, ".tools", "bin", name))
	}
	for _, candidate := range append(candidates, name) {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s is not in $KUBEBUILDER_ASSETS, in .tools/bin or on PATH: run `make tools`", name)
}
