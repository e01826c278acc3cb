package service_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/figures"
)

// BenchmarkWarmEnsure compares a warm remote Ensure over TCP with a health check on
// the same connection, with 32 callers. It times its own work, so run it with
// -benchtime 1x. The two alternate for five rounds, and each figure is the median.
//
// The target for ensure/health, the ratio of their rates, is 0.5, and for
// api-requests it is none. timer-requests counts those that a replica makes with or
// without callers: reading its own CA, and resuming a watch.
//
// Two settings are not the defaults. The caller's rate limit, though checked, is out
// of reach, and reviews are cached for the whole run rather than for 30 seconds.
func BenchmarkWarmEnsure(b *testing.B) {
	const rounds, callers, callsEach = 5, 32, 1250
	s := newSite(b)
	s.rotatorConfig.Logger, s.serverConfig.Logger = logr.Discard(), logr.Discard() // a benchmark prints its log
	s.serverConfig.RequestsPerSecond, s.serverConfig.ReviewCacheTime = math.MaxInt32, time.Hour
	s.start(b)

	var conn atomic.Pointer[grpc.ClientConn]
	config := s.clientConfig(b, s.operator(b))
	config.DialOptions = []grpc.DialOption{grpc.WithStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			conn.Store(cc)
			return next(ctx, desc, cc, method, opts...)
		})}
	client := connect(b, config)
	cluster.Receive(b, client.Ready())
	health := healthv1.NewHealthClient(conn.Load())
	namespaces := make([]string, callers)
	for i := range namespaces {
		namespaces[i] = ensure(b, client, s.Namespace(b, "team"), "").Namespace
	}

	rate := func(calls int, call func(namespace string) error) float64 {
		var group errgroup.Group
		began := time.Now()
		for _, namespace := range namespaces {
			group.Go(func() (err error) {
				for i := 0; i < calls && err == nil; i++ {
					err = call(namespace)
				}
				return err
			})
		}
		cluster.Must(b, group.Wait())
		return float64(callers*calls) / time.Since(began).Seconds()
	}
	ask := func(namespace string) error {
		_, err := client.Ensure(context.Background(), api.Request{Namespace: namespace})
		return err
	}
	check := func(string) error {
		_, err := health.Check(context.Background(), &healthv1.HealthCheckRequest{})
		return err
	}
	rate(callsEach/10, ask)
	rate(callsEach/10, check)

	s.tap.Reset()
	f := figures.Rounds{}
	for range rounds {
		ensures, checks := rate(callsEach, ask), rate(callsEach, check)
		f.Add("ensure/health", ensures/checks)
		f.Add("ensures/s", ensures)
		f.Add("checks/s", checks)
	}
	f.Report(b)
	timed, others := 0, []cluster.Request{}
	for _, request := range s.tap.Requests(cluster.Request{}) {
		if request.Verb == "watch" || request.Verb == "get" && request.Namespace == s.installation.Namespace {
			timed++
		} else {
			others = append(others, request)
		}
	}
	b.ReportMetric(float64(len(others)), "api-requests")
	b.ReportMetric(float64(timed), "timer-requests")
	if len(others) > 0 {
		b.Logf("requests: %v", others)
	}
}
