package java_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// A mount is one version of a Secret, as files and as Go reads it.
type mount struct {
	dir string
	*mtls.Credential
}

func newMount(t *testing.T, secret *corev1.Secret) mount {
	t.Helper()
	m := mount{t.TempDir(), cluster.Credential(t, secret)}
	for key, value := range secret.Data {
		cluster.Must(t, os.WriteFile(filepath.Join(m.dir, key), value, 0o600))
	}
	return m
}

// A peer is a TLS stack. Its servers answer with the serial number of the client's leaf.
type peer interface {
	serve(t *testing.T, m mount) (port string)
	call(t *testing.T, m mount, port, name string) (answer string, err error)
}

// A jvm runs testdata/Peer.java.
type jvm struct {
	commands io.Writer
	answers  chan string // closed when it exits
}

func startJVM(t *testing.T) *jvm {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), cluster.Tool(t, "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "testdata/Peer.java")
	cmd.Stderr = cluster.NewLog(t, "java")
	stdin, err := cmd.StdinPipe()
	cluster.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	cluster.Must(t, err)
	cluster.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	j := &jvm{stdin, make(chan string, 1)}
	go func() {
		defer close(j.answers)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			j.answers <- lines.Text()
		}
	}()
	return j
}

func (j *jvm) ask(t *testing.T, words ...string) (string, error) {
	t.Helper()
	_, err := fmt.Fprintln(j.commands, strings.Join(words, "\t"))
	cluster.Must(t, err)
	status, answer, _ := strings.Cut(cluster.Receive(t, j.answers), " ")
	if status == "failed" {
		return "", errors.New(answer)
	} else if status != "ok" {
		t.Fatalf("the JVM answered %q %q", status, answer)
	}
	return answer, nil
}

func (j *jvm) serve(t *testing.T, m mount) string {
	t.Helper()
	port, err := j.ask(t, "serve", m.dir)
	cluster.Must(t, err)
	return port
}

func (j *jvm) call(t *testing.T, m mount, port, name string) (string, error) {
	t.Helper()
	return j.ask(t, "call", m.dir, port, name)
}

// golang is package mtls, with the PEM files.
type golang struct{}

func (golang) serve(t *testing.T, m mount) string {
	t.Helper()
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.TLS.PeerCertificates[0].SerialNumber)
	})}
	mtls.ConfigureServer(server, m.Credential)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	cluster.Must(t, err)
	go func() { _ = server.ServeTLS(listener, "", "") }() // a failure shows in the calls
	t.Cleanup(func() { _ = server.Close() })
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func (golang) call(_ *testing.T, m mount, port, name string) (string, error) {
	client := &http.Client{Transport: mtls.Transport(m.Credential, mtls.WithServerName(name)), Timeout: cluster.Patience}
	defer client.CloseIdleConnections()
	resp, err := client.Get("https://127.0.0.1:" + port)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
