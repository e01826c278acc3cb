package mtls_test

import (
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/rotorca/rotorca/internal/testpki"
	"github.com/rotorca/rotorca/mtls"
)

// BenchmarkHandshake reports the rate of full mutual handshakes as a share of
// the rate of a static crypto/tls configuration with the same chains. The two
// take turns, so that a noisy machine slows both.
func BenchmarkHandshake(b *testing.B) {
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

			var static, reloading time.Duration
			for b.Loop() {
				static += timeHandshake(b, staticServer, staticClient)
				reloading += timeHandshake(b, server, client)
			}
			b.ReportMetric(float64(reloading.Nanoseconds())/float64(b.N), "ns/op")
			b.ReportMetric(static.Seconds()/reloading.Seconds(), "of-static")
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
