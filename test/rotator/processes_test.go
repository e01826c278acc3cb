package rotator_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestNoHandshakeFailsWhileLeadersAreKilledMidRotation(t *testing.T) {
	t.Parallel()
	kubeconfig := cluster.Kubeconfig(t, cluster.Shared(t).Config())
	cmd := exec.Command(cluster.Build(t, "./examples/rotation"), "-kubeconfig", kubeconfig, "-rotorca", cluster.Binary(t))
	example := cluster.StartProcess(t, cmd)
	t.Cleanup(func() { // a kill would leave its replicas running
		_ = cmd.Process.Signal(os.Interrupt)
		example.Wait(t)
	})
	for _, step := range []string{"generation 2 signs", "generation 3 signs", "generation 4 signs"} {
		example.AwaitOutput(t, step)
	}
	if status := example.Wait(t); status != 0 {
		t.Errorf("the example exited with status %d", status)
	}
	out := example.Stdout.String()
	if !strings.Contains(out, "is killed, with 1 of 2 Secrets reissued") || !strings.Contains(out, "\nfailed handshakes: 0\n") || strings.Contains(out, "DATA RACE") {
		t.Error("want a leader killed halfway, no failed handshake and no data race")
	}
}
