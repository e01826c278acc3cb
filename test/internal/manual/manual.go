// Package manual runs the commands that the pages under docs/ show.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// Block returns the first fenced block in a language under a page's heading.
func Block(t testing.TB, page, heading, language string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(cluster.Root(t), "docs", page))
	cluster.Must(t, err)
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	match := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(section)
	if match == nil {
		t.Fatalf("docs/%s has no %s block under %q", page, language, heading)
	}
	return match[1]
}

// A Shell is a reader's terminal, with kubectl and rotorca at hand.
type Shell struct {
	// Dir is the working directory.
	Dir string
	// Kubeconfig is the only cluster that can be reached, if any.
	Kubeconfig string
	// Namespace stands in for rotorca-system, so that tests can share a cluster.
	Namespace string
}

// Run runs the first sh block under a page's heading, and returns its output.
// A command that fails fails the test.
func (s Shell) Run(t testing.TB, page, heading string) string {
	t.Helper()
	const preamble = `
kubectl() { "$KUBECTL" --kubeconfig "$KUBECONFIG" "$@"; }
rotorca() { "$ROTORCA" --namespace "$NAMESPACE" "$@"; }
`
	script := strings.ReplaceAll(Block(t, page, heading, "sh"), "rotorca-system", s.Namespace)
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", preamble+script)
	cmd.Dir = s.Dir
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "KUBECONFIG="+s.Kubeconfig, "KUBERNETES_SERVICE_HOST=", "NAMESPACE="+s.Namespace)
	if strings.Contains(script, "kubectl ") {
		if s.Kubeconfig == "" {
			t.Fatalf("docs/%s, %q, needs a cluster", page, heading)
		}
		cmd.Env = append(cmd.Env, "KUBECTL="+cluster.Tool(t, "kubectl"))
	}
	if regexp.MustCompile(`(?m)(^|\| )\s*rotorca `).MatchString(script) {
		cmd.Env = append(cmd.Env, "ROTORCA="+cluster.Binary(t), "GORACE=atexit_sleep_ms=0")
	}
	process := cluster.StartProcess(t, cmd)
	if status := process.Wait(t); status != 0 {
		t.Fatalf("docs/%s, %q: exit status %d", page, heading, status)
	}
	return process.Output.String()
}
