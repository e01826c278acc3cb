package mtls_test

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/rotorca/rotorca/internal/testpki"
	"github.com/rotorca/rotorca/mtls"
)

// BenchmarkHandshake reports the rate of full mutual handshakes as a share of
// the rate of a static crypto/tls configuration with the same chains. The two
// take turns, so that a noisy machine slows both. It times its own rounds and
// reports their median, so run it with -benchtime 1x.
func BenchmarkHandshake(b *testing.B) {
	const rounds, perRound, warmUp = 5, 250, 20
	for _, bridges := range []int{0, 1, 6} {
		b.Run(fmt.Sprintf("bridges=%d", bridges), func(b *testing.B) {
			ca := testpki.NewCA()
			for range bridges {
				ca = ca.Rotate()
			}
			runner, operator := issue(b, ca, runnerA), issue(b, ca, operatorA)
			config := staticConfig(runner)
			config.SessionTicketsDisabled = true // or the baseline would pay for a ticket
			staticServer, staticClient := credentials.NewTLS(config), credentials.NewTLS(staticConfig(operator))
			server, client := mtls.ServerCredentials(hold(runner)), mtls.ClientCredentials(hold(operator))

			round := func(handshakes int) (static, reloading time.Duration) {
				for range handshakes {
					static += timeHandshake(b, staticServer, staticClient)
					reloading += timeHandshake(b, server, client)
				}
				return static, reloading
			}
			round(warmUp)
			var ratios, each []float64
			for range rounds {
				static, reloading := round(perRound)
				ratios = append(ratios, static.Seconds()/reloading.Seconds())
				each = append(each, float64(reloading.Nanoseconds())/perRound)
			}
			slices.Sort(ratios)
			slices.Sort(each)
			b.ReportMetric(each[rounds/2], "ns/op")
			b.ReportMetric(ratios[rounds/2], "of-static")
		})
	}
}

func timeHandshake(b *testing.B, server, client credentials.TransportCredentials) time.Duration {
	near, far := net.Pipe()
	var accepted net.Conn
	done := make(chan error)
	began := time.Now()
	go func() {
		var err error
		accepted, _, err = server.ServerHandshake(far)
		done <- err
	}()
	dialled, _, err := client.ClientHandshake(b.Context(), podName, near)
	must(b, err)
	must(b, <-done)
	took := time.Since(began)
	for _, conn := range []net.Conn{near, far, dialled, accepted} {
		_ = conn.Close()
	}
	return took
}
