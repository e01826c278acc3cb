package bench

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/figures"
)

// memory measures `rotorca serve` as leader, by its own metric of resident memory.
func memory(b *testing.B, rig *rig) {
	b.Helper()
	empty, f := cluster.Start(b), figures.Rounds{}
	for range rounds {
		alone, idle := serve(b, empty, "idle").settle(b, 0), serve(b, rig.Cluster, "idle").settle(b, 0)
		small, large := serve(b, rig.Cluster, "small").settle(b, thousand), serve(b, rig.Cluster, "large").settle(b, tenThousand)
		f.Add("MiB/idle", idle)
		f.Add("MiB/for-others", idle-alone)
		f.Add("MiB/1000", small)
		f.Add("MiB/10000", large)
		f.Add("x-memory-each-at-1000", (large-idle)/tenThousand/((small-idle)/thousand))
	}

	// Once: the most that it takes while it reissues them all.
	s := serve(b, rig.Cluster, "large")
	s.await(b, `rotorca_secrets\{.*state="current"\}`, tenThousand)
	store, err := secrets.NewKube(rig.Config())
	cluster.Must(b, err)
	_, err = secrets.Installation{Name: "large", Namespace: home}.RequestRotation(b.Context(), store, ca.Rotate, time.Now())
	cluster.Must(b, err)
	s.await(b, `rotorca_issuances_total\{.*reason="Rotated"\}`, tenThousand)
	s.Stop(b)
	f.Add("MiB/10000-reissuing", s.peak)
	f.Report(b)
}

type server struct {
	*cluster.Process
	address string
	peak    float64 // MiB
}

func serve(b *testing.B, c *cluster.Cluster, name string) *server {
	b.Helper()
	s := &server{address: cluster.FreeAddress(b)}
	s.Process = cluster.Rotorca(b, "serve", "--kubeconfig", cluster.Kubeconfig(b, c.Config()),
		"--name", name, "--namespace", home, "--metrics-listen", s.address)
	return s
}

// settle returns the MiB that the server has taken once it has judged n Secrets
// and been scraped with a series for each, and stops it.
func (s *server) settle(b *testing.B, n int) float64 {
	b.Helper()
	for range 3 {
		s.await(b, `rotorca_secrets\{.*state="current"\}`, n)
	}
	s.Stop(b)
	return s.peak
}

// await scrapes once a second until a series has the value.
func (s *server) await(b *testing.B, series string, want int) {
	b.Helper()
	cluster.Eventually(b, func() error {
		time.Sleep(time.Second)
		response, err := http.Get("http://" + s.address + "/metrics") //nolint:noctx // loopback
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		s.peak = max(s.peak, sample(text, "process_resident_memory_bytes")/(1<<20))
		if got := sample(text, series); got != float64(want) {
			return fmt.Errorf("%s is %v, want %d", series, got, want)
		}
		return nil
	})
}

// sample returns the value of the first series that matches, or -1.
func sample(text []byte, series string) float64 {
	match := regexp.MustCompile(`\n` + series + ` (\S+)`).FindSubmatch(text)
	if match == nil {
		return -1
	}
	value, _ := strconv.ParseFloat(string(match[1]), 64)
	return value
}
