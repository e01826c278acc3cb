package bench

import (
	"context"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

const thousand = 1000

func BenchmarkColdMints(b *testing.B) {
	rig, f := newRig(b, thousand), figures{}
	for round := range rounds + 1 {
		r := rig.start(b, cluster.Unique("cold"))
		own := inParallel(b, thousand, r.ensure)
		r.expectRequests(b, 0, thousand)
		model := r.model(b)
		r.stop()
		_, bare := rig.createFloor(b, thousand, model)
		if round > 0 { // the first warms the API server up
			f.add("of-floor", ratio(bare, own))
			f.add("mints/s", perSecond(thousand, own))
			f.add("creates/s", perSecond(thousand, bare))
		}
	}
	f.report(b)
}

func BenchmarkOneColdMint(b *testing.B) {
	const samples = 300
	rig, f := newRig(b, samples+1), figures{}
	for range rounds {
		r, name := rig.start(b, cluster.Unique("one")), cluster.Unique("floor")
		model := r.model(b)
		var own, bare []time.Duration
		for i := 1; i <= samples; i++ {
			own = append(own, timed(b, func() error { return r.ensure(b.Context(), i) }))
			bare = append(bare, timed(b, func() error {
				_, err := rig.bare.Secrets(tenant(i)).Create(b.Context(), twin(model, tenant(i), name), metav1.CreateOptions{})
				return err
			}))
		}
		r.stop()
		f.add("x-floor", ratio(percentile(own, 50), percentile(bare, 50)))
		f.add("ms/mint", milliseconds(percentile(own, 50)))
		f.add("ms/create", milliseconds(percentile(bare, 50)))
	}
	f.report(b)
}

func BenchmarkWarmEnsure(b *testing.B) {
	const gets, ensures = 3000, 1_000_000
	rig, f := newRig(b, thousand), figures{}
	r := rig.start(b, "warm")
	inParallel(b, thousand, r.ensure)
	name := r.model(b).Name
	for range rounds {
		own := inParallel(b, ensures, func(ctx context.Context, i int) error { return r.ensure(ctx, i%thousand) })
		bare := inParallel(b, gets, func(ctx context.Context, i int) error {
			_, err := rig.bare.Secrets(tenant(i%thousand)).Get(ctx, name, metav1.GetOptions{})
			return err
		})
		f.add("of-floor", perSecond(ensures, own)/perSecond(gets, bare))
		f.add("ensures/s", perSecond(ensures, own))
		f.add("gets/s", perSecond(gets, bare))
	}
	r.expectRequests(b, 0, thousand)
	f.report(b)
}

func BenchmarkDistrustNow(b *testing.B) {
	rig, f := newRig(b, thousand), figures{}
	r := rig.start(b, "distrust")
	inParallel(b, thousand, r.ensure)
	floor, _ := rig.createFloor(b, thousand, r.model(b))
	for range rounds {
		own := r.rotate(b, ca.RotateAndDistrustNow, thousand, nil)
		bare := floor.update(b, r.model(b))
		f.add("x-floor", ratio(own, bare))
		f.add("s/distrust", own.Seconds())
		f.add("s/updates", bare.Seconds())
	}
	f.report(b)
}
