package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/test/internal/figures"
)

const (
	tenThousand = 10_000
	// spare namespaces have no Secret, for cold triggers.
	spare = 500
)

// BenchmarkTenThousand has one API server for its parts, since filling it takes a while.
func BenchmarkTenThousand(b *testing.B) {
	rig := newRig(b, tenThousand+spare)
	var floor *floor
	for name, n := range map[string]int{"small": thousand, "large": tenThousand} {
		r := rig.start(b, name)
		inParallel(b, n, r.ensure)
		if n == tenThousand {
			floor, _ = rig.createFloor(b, n, r.model(b))
		}
		r.stop()
	}
	b.Run("Restart", func(b *testing.B) { restart(b, rig) })
	b.Run("Memory", func(b *testing.B) { memory(b, rig) })
	b.Run("Growth", func(b *testing.B) { growth(b, rig) })
	b.Run("Reissue", func(b *testing.B) { reissue(b, rig, floor) })
	b.Run("TriggerDuringReissue", func(b *testing.B) { triggerDuringReissue(b, rig) })
}

func restart(b *testing.B, rig *rig) {
	b.Helper()
	f := figures.Rounds{}
	for range rounds {
		began := time.Now()
		r := rig.start(b, "large")
		own := time.Since(began)
		inParallel(b, tenThousand, r.ensure) // so that every Secret has been judged
		r.stop()
		r.expectRequests(b, 0, 0) // so it was ready with a whole list
		if writes := r.writes.Load(); writes != 0 {
			b.Fatalf("a restart made %d writes", writes)
		}
		bare := timed(b, func() error {
			list, err := rig.bare.Secrets("").List(b.Context(), metav1.ListOptions{FieldSelector: "metadata.name=large-runner"})
			if err == nil && len(list.Items) != tenThousand {
				err = fmt.Errorf("the floor listed %d Secrets", len(list.Items))
			}
			return err
		})
		f.Add("x-floor", ratio(own, bare))
		f.Add("ms/ready", milliseconds(own))
		f.Add("ms/list", milliseconds(bare))
	}
	f.Report(b)
}

// settled starts a replica whose Secrets have been judged and hold no bridge.
func (r *rig) settled(b *testing.B, name string, n int) *replica {
	b.Helper()
	replica := r.start(b, name)
	inParallel(b, n, replica.ensure)
	if state, _ := replica.State(); len(state.Authority.Generations) > 1 {
		replica.rotate(b, ca.RotateAndDistrustNow, n, nil)
	}
	return replica
}

// reissue rotates five times running, so the Secrets grow from one bridge to five.
func reissue(b *testing.B, rig *rig, floor *floor) {
	b.Helper()
	large, f := rig.settled(b, "large", tenThousand), figures.Rounds{}
	for range rounds {
		own := large.rotate(b, ca.Rotate, tenThousand, nil)
		bare := floor.update(b, large.model(b))
		f.Add("of-floor", ratio(bare, own))
		f.Add("reissues/s", perSecond(tenThousand, own))
		f.Add("updates/s", perSecond(tenThousand, bare))
	}
	f.Report(b)
}

// growth compares one reissue of 10,000 Secrets with ten of 1,000, so that both
// sides last long enough to meet the API server's slow spells. Each is a
// distrust, since only six rotations may follow one another.
func growth(b *testing.B, rig *rig) {
	b.Helper()
	small, large, f := rig.settled(b, "small", thousand), rig.settled(b, "large", tenThousand), figures.Rounds{}
	for range rounds {
		var few time.Duration
		for range tenThousand / thousand {
			few += small.rotate(b, ca.RotateAndDistrustNow, thousand, nil)
		}
		f.Add("x-time-each-at-1000", ratio(large.rotate(b, ca.RotateAndDistrustNow, tenThousand, nil), few))
	}
	f.Report(b)
}

func triggerDuringReissue(b *testing.B, rig *rig) {
	b.Helper()
	r, f := rig.settled(b, "large", tenThousand), figures.Rounds{}
	// One trigger at a time, 10 ms apart, until the spare namespaces run out or done closes.
	triggers := func(done <-chan struct{}) (latencies []time.Duration) {
		for i := tenThousand; i < tenThousand+spare; i++ {
			select {
			case <-done:
				return latencies
			case <-time.After(10 * time.Millisecond):
				latencies = append(latencies, timed(b, func() error { return r.ensure(b.Context(), i) }))
			}
		}
		return latencies
	}
	release := func() {
		inParallel(b, spare, func(ctx context.Context, i int) error {
			return r.Release(ctx, api.Request{Namespace: tenant(tenThousand + i)})
		})
	}
	for range rounds {
		idle := triggers(nil)
		release()
		var busy []time.Duration
		r.rotate(b, ca.Rotate, tenThousand, func(done <-chan struct{}) {
			time.Sleep(2 * time.Second) // the reissue is at full speed when the first comes
			before, began := r.tenants.Load(), time.Now()
			busy = triggers(done)
			f.Add("reissues/s-meanwhile", perSecond(int(r.tenants.Load()-before)-len(busy), time.Since(began)))
		})
		release()
		if len(busy) < 100 {
			b.Fatalf("only %d triggers fell within the reissue, too few for a p99", len(busy))
		}
		f.Add("x-idle", ratio(figures.Percentile(busy, 99), figures.Percentile(idle, 99)))
		f.Add("ms/first", milliseconds(busy[0])) // the only one to meet the reissue at full width
		f.Add("ms/p99-busy", milliseconds(figures.Percentile(busy, 99)))
		f.Add("ms/p99-idle", milliseconds(figures.Percentile(idle, 99)))
	}
	f.Report(b)
}
