package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/internal/atomicdir"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// beat is how often the clients act. It is slow, to leave the CPU to the replicas.
const beat = 250 * time.Millisecond

// A tenant has one pod that reloads its files, and for each version of its Secret
// a pod that read them once and lives until they expire.
type tenant struct {
	namespace string
	mount     string
	delivered *issue
	reloading mtls.Source
	runner    *cluster.Runner // the reloading pod's
	readOnce  []*mtls.Credential
}

// clients shake hands for as long as the world lasts, from one goroutine.
type clients struct {
	*world
	dice    *rand.Rand
	tenants []*tenant
	// operators are the credentials that the busy tenant's operator has held.
	operators []*mtls.Credential
}

func (w *world) startClients() {
	w.t.Helper()
	c := &clients{world: w, dice: rand.New(rand.NewPCG(w.seed, 1))}
	for _, namespace := range w.tenants() {
		t := &tenant{namespace: namespace, mount: w.t.TempDir()}
		c.deliver(w.t.Context(), t)
		var err error
		t.reloading, err = mtls.WatchDir(w.t.Context(), t.mount)
		cluster.Must(w.t, err)
		t.runner = cluster.StartRunner(w.t, t.reloading)
		c.tenants = append(c.tenants, t)
	}

	issued := make(chan *mtls.Credential) // reconcile sends; nobody closes
	w.background(func(ctx context.Context) { w.reconcile(ctx, issued) })
	w.background(func(ctx context.Context) {
		for tick := time.Tick(beat); ; {
			select {
			case <-ctx.Done():
				return
			case operator := <-issued:
				if !slices.Contains(c.operators, operator) {
					c.operators = append(c.operators, operator)
					busy := c.tenants[2]
					c.mustConnect(ctx, busy, operator, busy.readOnce[0])
				}
			case <-tick:
				c.act(ctx)
			}
		}
	})
	w.t.Cleanup(func() { w.t.Logf("%d handshakes and %d ready results", w.handshakes.Load(), w.results.Load()) })
}

// reconcile asks one replica after another for the busy tenant's Secret. It may
// be refused, but never misled.
func (w *world) reconcile(ctx context.Context, issued chan<- *mtls.Credential) {
	for turn := 0; ; turn++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * beat):
		}
		w.mu.Lock()
		running := w.running
		w.mu.Unlock()
		if len(running) == 0 {
			continue
		}
		if operator, err := w.call(ctx, running[turn%len(running)]); err == nil {
			select {
			case issued <- operator:
			case <-ctx.Done():
			}
		}
	}
}

func (w *world) call(ctx context.Context, r *replica) (*mtls.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	asked := time.Now()
	result, err := r.issuer.Ensure(ctx, api.Request{Namespace: w.busy})
	if err != nil {
		w.ledger.searchForKeys("an error", err.Error())
		return nil, err
	}
	w.results.Add(1)
	operator, err := result.Operator.Credential(ctx)

	l := w.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	stored := l.issues[result.Revision]
	if stored == nil || stored.Namespace != w.busy || !stored.credential.Leaf().NotAfter.Equal(result.NotAfter) || result.NotAfter.Before(asked) {
		l.object(readyIsTrue, "%s gave revision %s, until %s, which was never stored or has expired", r, result.Revision, result.NotAfter)
	}
	if err == nil {
		l.checkCredential(w.busy, operator)
	}
	return operator, err
}

// deliver is the kubelet. It passes on only what a replica wrote: a tenant is
// free to break its own pods. A new pod meets the oldest one at once.
func (c *clients) deliver(ctx context.Context, t *tenant) {
	latest := c.ledger.lastIssue(t.namespace)
	if latest == t.delivered {
		return
	}
	if err := atomicdir.Write(t.mount, latest.Data, 0o600); err != nil {
		c.t.Error(err)
	}
	t.delivered, t.readOnce = latest, append(c.prune(t.readOnce, latest), latest.credential)
	c.mustConnect(ctx, t, latest.credential, t.readOnce[0])
	c.mustConnect(ctx, t, t.readOnce[0], latest.credential)
}

// prune drops the credentials that have expired or been distrusted.
func (c *clients) prune(credentials []*mtls.Credential, latest *issue) []*mtls.Credential {
	return slices.DeleteFunc(credentials, func(old *mtls.Credential) bool {
		return expired(old) || c.ledger.distrusts(latest.credential, old)
	})
}

// act makes one call between two random holders.
func (c *clients) act(ctx context.Context) {
	for _, t := range c.tenants {
		c.deliver(ctx, t)
		// A fault may outlast the last third of a very short life.
		if held := snapshot(ctx, t.reloading); expired(held) && c.lifetime > time.Minute {
			c.ledger.object(renewsInTime, "%s", held)
		}
	}
	t := pick(c.dice, c.tenants)
	holder := func(readOnce []*mtls.Credential) mtls.Source {
		if len(readOnce) == 0 || c.dice.IntN(3) == 0 {
			return t.reloading
		}
		return pick(c.dice, readOnce)
	}
	callers := t.readOnce
	if t.namespace == c.busy {
		c.operators = c.prune(c.operators, t.delivered)
		callers = slices.Concat(callers, c.operators)
	}

	if other := pick(c.dice, c.tenants); other != t && c.dice.IntN(4) == 0 {
		// The intruder accepts any server, so the refusal has to be the server's.
		if connect(ctx, t, other.reloading, holder(t.readOnce), mtls.WithAuthorizer(mtls.AllowTrustDomain())) == nil {
			c.ledger.object(tenantsApart, "%s called a runner in %s", other.namespace, t.namespace)
		}
		return
	}
	c.mustConnect(ctx, t, holder(callers), holder(t.readOnce))
}

// mustConnect objects to a failed call, unless an expiry or a distrust explains it.
func (c *clients) mustConnect(ctx context.Context, t *tenant, client, server mtls.Source) {
	held := []*mtls.Credential{snapshot(ctx, client), snapshot(ctx, server)}
	err := connect(ctx, t, client, server)
	if err == nil {
		c.handshakes.Add(1)
		return
	}
	held = append(held, snapshot(ctx, client), snapshot(ctx, server)) // either may have reloaded
	for _, a := range held {
		if ctx.Err() != nil || expired(a) || slices.ContainsFunc(held, func(b *mtls.Credential) bool { return c.ledger.distrusts(a, b) }) {
			return
		}
	}
	c.ledger.object(mutualTrust, "%s cannot call %s: %v", describe(held[0]), describe(held[1]), err)
}

// connect makes one gRPC call, on a new connection.
func connect(ctx context.Context, t *tenant, client, server mtls.Source, opts ...mtls.Option) error {
	var address string
	if _, readOnce := server.(*mtls.Credential); readOnce {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		runner := grpc.NewServer(mtls.ServerOptions(server)...)
		grpc_health_v1.RegisterHealthServer(runner, health.NewServer())
		go func() { _ = runner.Serve(listener) }() // a failure shows in the call
		defer runner.Stop()
		address = listener.Addr().String()
	} else {
		address = net.JoinHostPort(t.runner.Host, strconv.Itoa(t.runner.Port))
	}
	opts = append(opts, mtls.WithServerName("runner."+t.namespace+".pod.cluster.local"))
	conn, err := grpc.NewClient("passthrough:///"+address, mtls.DialOptions(client, opts...)...)
	if err != nil {
		return err
	}
	return errors.Join(cluster.Check(ctx, conn), conn.Close())
}

// awaitHandshakes shows that the clients are still at work.
func (w *world) awaitHandshakes() {
	w.t.Helper()
	handshakes, results := w.handshakes.Load(), w.results.Load()
	cluster.Eventually(w.t, func() error {
		if w.handshakes.Load() == handshakes || w.results.Load() == results {
			return errors.New("the clients get nowhere")
		}
		return nil
	})
}

func snapshot(ctx context.Context, source mtls.Source) *mtls.Credential {
	credential, _ := source.Credential(ctx) // files and fixed credentials cannot fail
	return credential
}

func expired(c *mtls.Credential) bool { return time.Now().After(c.Leaf().NotAfter) }

func describe(c *mtls.Credential) string {
	var roots []string
	for _, root := range c.Roots() {
		roots = append(roots, root.Subject.CommonName)
	}
	return fmt.Sprintf("[%s, from %s with %d bridges, trusting %s]", c, c.Leaf().Issuer.CommonName, len(c.Chain())-1, strings.Join(roots, ", "))
}
