package adopt_test

import (
	"bufio"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// verifiers asks Go, OpenSSL and one long-running JVM about chains.
type verifiers struct {
	mu        sync.Mutex
	questions io.Writer
	answers   *bufio.Reader
}

func startVerifiers(t *testing.T) *verifiers {
	t.Helper()
	java := exec.Command(cluster.Tool(t, "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "testdata/Verify.java")
	java.Stderr = os.Stderr
	questions, err := java.StdinPipe()
	cluster.Must(t, err)
	answers, err := java.StdoutPipe()
	cluster.Must(t, err)
	cluster.Must(t, java.Start())
	t.Cleanup(func() { cluster.Must(t, errors.Join(questions.Close(), java.Wait())) })
	return &verifiers{questions: questions, answers: bufio.NewReader(answers)}
}

// refusals returns the reason of each verifier that refuses the chain, for a
// purpose that is "server" or "client".
func (v *verifiers) refusals(t *testing.T, purpose string, chain, roots []byte) map[string]string {
	t.Helper()
	refusals := map[string]string{}

	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(roots)
	options.Intermediates.AppendCertsFromPEM(chain)
	if purpose == "client" {
		options.KeyUsages = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	}
	if _, err := parse(t, chain)[0].Verify(options); err != nil {
		refusals["Go"] = err.Error()
	}

	chainFile, rootsFile := write(t, chain), write(t, roots)
	verify := exec.Command(cluster.Tool(t, "openssl"), "verify", "-no-CApath", "-no-CAstore", "-auth_level", "2",
		"-purpose", "ssl"+purpose, "-CAfile", rootsFile, "-untrusted", chainFile, chainFile)
	if output, err := verify.CombinedOutput(); err != nil {
		refusals["OpenSSL"] = string(output)
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	_, err := fmt.Fprintf(v.questions, "%s\t%s\t%s\n", purpose, chainFile, rootsFile)
	cluster.Must(t, err)
	answer, err := v.answers.ReadString('\n')
	cluster.Must(t, err)
	if strings.TrimSpace(answer) != "ok" {
		refusals["Java"] = answer
	}
	return refusals
}
