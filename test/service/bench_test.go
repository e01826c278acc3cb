package service_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// BenchmarkWarmEnsure compares a warm remote Ensure over TCP with a health check on
// the same connection, with 32 callers. The two alternate, so that noise falls on both.
//
// It reports the ratio of their rates, whose target is 0.5, and the API requests
// that Ensure made, whose target is none. The cache of reviews is made to outlast
// the run, and the caller's rate limit, though checked, is out of reach.
func BenchmarkWarmEnsure(b *testing.B) {
	const callers, callsEach = 32, 100
	s := newSite(b)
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

	burst := func(call func(ctx context.Context, namespace string) error) time.Duration {
		began := time.Now()
		var running sync.WaitGroup
		for _, namespace := range namespaces {
			running.Go(func() {
				for range callsEach {
					if err := call(context.Background(), namespace); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		running.Wait()
		return time.Since(began)
	}
	var ensuring, checking time.Duration
	s.tap.Reset()
	for b.Loop() {
		ensuring += burst(func(ctx context.Context, namespace string) error {
			_, err := client.Ensure(ctx, api.Request{Namespace: namespace})
			return err
		})
		checking += burst(func(ctx context.Context, _ string) error {
			_, err := health.Check(ctx, &healthv1.HealthCheckRequest{})
			return err
		})
	}

	// A replica confirms its CA on a timer, with or without callers.
	requests := s.tap.Count(cluster.Request{}) - s.tap.Count(cluster.Request{Verb: "get", Namespace: s.installation.Namespace})
	calls := float64(b.N * callers * callsEach)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(checking.Seconds()/ensuring.Seconds(), "ensure/health")
	b.ReportMetric(calls/ensuring.Seconds(), "ensures/s")
	b.ReportMetric(calls/checking.Seconds(), "checks/s")
	b.ReportMetric(float64(requests), "api-requests")
}
