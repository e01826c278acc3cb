package tofu

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/internal/testpki"
)

// A stuckSecret is never renewed, and its second reading hangs.
type stuckSecret struct {
	client.Reader
	data map[string][]byte
	gets atomic.Int64
}

func (s *stuckSecret) Get(ctx context.Context, _ client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	if s.gets.Add(1) == 2 {
		<-ctx.Done()
		return ctx.Err()
	}
	obj.(*corev1.Secret).Data = s.data
	return nil
}

func TestPollingOutlastsAHangAndQuickensTowardsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testpki.NewCA()
		chain, key := ca.Issue(testpki.Leaf{DNSName: "localhost", Lifetime: 5 * time.Minute})
		keyPEM, err := pemfile.EncodeKey(key)
		if err != nil {
			t.Fatal(err)
		}
		reader := &stuckSecret{data: map[string][]byte{
			"tls.crt": pemfile.EncodeCertificates(chain[0]),
			"tls.key": keyPEM,
			"ca.crt":  pemfile.EncodeCertificates(ca.Roots[0]),
		}}
		source := &polledSecret{reader: reader}
		if err := source.load(t.Context()); err != nil {
			t.Fatal(err)
		}
		first := source.current.Load()
		go source.poll(t.Context())
		getsIn := func(span time.Duration) int64 {
			before := reader.gets.Load()
			time.Sleep(span)
			synctest.Wait()
			return reader.gets.Load() - before
		}

		if gets := getsIn(time.Minute); gets != 5 {
			t.Errorf("%d gets in the first minute, want one in ten seconds, less one for the hang", gets)
		}
		getsIn(4 * time.Minute)
		if gets := getsIn(time.Minute); gets != 60 {
			t.Errorf("%d gets in the minute after expiry, want one a second", gets)
		}
		if source.current.Load() != first {
			t.Error("an unchanged Secret gave a new credential")
		}
	})
}
