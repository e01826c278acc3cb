package mtls_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/rotorca/rotorca/internal/testpki"
	"github.com/rotorca/rotorca/mtls"
)

const lifetime = 10 * time.Second

// eachProtocolInBubble runs test on a clock of its own.
func eachProtocolInBubble(t *testing.T, test func(*testing.T, protocol)) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Minute) }) // for net/http to stop lingering
			test(t, p)
		})
	})
}

func TestOneClientAcrossLeafLifetimes(t *testing.T) {
	for name, every := range map[string]struct{ server, client, call time.Duration }{
		"renewed in time": {lifetime / 2, lifetime * 2 / 3, 100 * time.Millisecond},
		"delivered late":  {lifetime * 85 / 100, lifetime * 8 / 10, 100 * time.Millisecond},
		"seldom called":   {lifetime / 2, lifetime / 2, lifetime * 3 / 2},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocolInBubble(t, func(t *testing.T, p protocol) {
				ca := testpki.NewCA()
				server, client := hold(issueFor(t, ca, runnerA, lifetime)), hold(issueFor(t, ca, operatorA, lifetime))
				r := p.serveInMemory(t, using(server))
				call := r.dial(t, using(client, named))
				finish := r.startSlow(t, call)
				const step = 100 * time.Millisecond
				for age := step; age <= 4*lifetime; age += step {
					time.Sleep(step)
					if age%(2*lifetime) == 0 {
						ca = ca.Rotate()
					}
					if age%every.server < step {
						server.Store(issueFor(t, ca, runnerA, lifetime))
					}
					if age%every.client < step {
						client.Store(issueFor(t, ca, operatorA, lifetime))
					}
					if age%every.call == 0 {
						if err := call.try(); err != nil {
							t.Fatalf("after %s: %v", age, err)
						}
					}
				}
				if err := finish(); err != nil {
					t.Errorf("the call in flight was cut: %v", err)
				}
				if n := r.accepted.Load(); n < 3 || n > 25 {
					t.Errorf("%d connections in four lifetimes", n)
				}
			})
		})
	}
}

// Neither end may count on the other to renew the connection.
func TestEitherEndRenewsAlone(t *testing.T) {
	for _, reloading := range []string{"server", "client"} {
		t.Run(reloading, func(t *testing.T) {
			eachProtocolInBubble(t, func(t *testing.T, p protocol) {
				ca := testpki.NewCA()
				server, client := using(issueFor(t, ca, runnerA, lifetime)), plain(issue(t, ca, operatorA))
				if reloading == "client" {
					server, client = plain(issueFor(t, ca, runnerA, lifetime)), using(issue(t, ca, operatorA), named)
				}
				r := p.serveInMemory(t, server)
				call := r.dial(t, client)
				for _, at := range []struct {
					sleep       time.Duration
					connections int64
				}{{0, 1}, {7 * time.Second, 1}, {time.Second, 2}} {
					time.Sleep(at.sleep)
					must(t, call.try())
					synctest.Wait()
					must(t, call.try())
					if n := r.accepted.Load(); n != at.connections {
						t.Fatalf("%d connections, want %d", n, at.connections)
					}
				}
			})
		})
	}
}

func TestNoStormAsALeafRunsOut(t *testing.T) {
	eachProtocolInBubble(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		r := p.serveInMemory(t, using(issueFor(t, ca, runnerA, lifetime)))
		call := r.dial(t, using(issue(t, ca, operatorA), named))
		for range 200 {
			must(t, call.try())
			time.Sleep(lifetime / 200)
		}
		if n := r.accepted.Load(); n > 5 {
			t.Errorf("%d connections", n)
		}
		time.Sleep(time.Millisecond)
		wantError(t, call.try(), "TLS failed", "expired")
	})
}

func TestExpiredClientIsRefusedOnAnOpenConnection(t *testing.T) {
	eachProtocolInBubble(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		r := p.serveInMemory(t, using(issue(t, ca, runnerA)))
		call := r.dial(t, plain(issueFor(t, ca, operatorA, lifetime)))
		explained := r.dial(t, using(issueFor(t, ca, operatorA, lifetime), named))
		must(t, call.try())
		must(t, explained.try())
		time.Sleep(lifetime + time.Second)
		wantError(t, explained.try(), "expired")
		// A client without mtls may lose the reason to a failed write.
		if err := call.try(); err == nil || r.served.Load() != 2 {
			t.Errorf("%d calls were served, and the last ended with %v", r.served.Load(), err)
		}
	})
}

func TestDistrustRefusesTheNextCall(t *testing.T) {
	old := testpki.NewCA()
	fresh := old.Rotate().Distrust()
	// Each changing end keeps its leaf, so that only the check of the peer can refuse.
	distrusting := func(t *testing.T, c *mtls.Credential) *mtls.Credential {
		return rebuild(t, c, c.Chain(), fresh.Roots)
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, side := range []string{"server", "client"} {
			t.Run("by the "+side, func(t *testing.T) {
				source := hold(issue(t, old, runnerA))
				server, client := using(source), plain(issue(t, old, operatorA))
				if side == "client" {
					source = hold(issue(t, old, operatorA))
					server, client = plain(issue(t, old, runnerA)), using(source, named)
				}
				r := p.serve(t, server)
				call := r.dial(t, client)
				finish := r.startSlow(t, call)
				must(t, call.try())
				source.Store(distrusting(t, source.Load()))
				for range 3 {
					if call.try() == nil || r.served.Load() != 2 {
						t.Fatal("a call was served after the distrust")
					}
				}
				must(t, finish())
			})
		}
	})
}

func TestNewIdentityRefusesTheNextCallOfTheOldOperator(t *testing.T) {
	eachProtocolInBubble(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		source := hold(issue(t, ca, runnerA))
		r := p.serveInMemory(t, using(source))
		call := r.dial(t, plain(issue(t, ca, operatorA)))
		must(t, call.try())
		moved := leafFor(runnerA)
		moved.URI = identity("team-b", mtls.RoleServer).String()
		source.Store(issueLeaf(t, ca, moved))
		if err := call.try(); err == nil || r.served.Load() != 1 {
			t.Errorf("%d calls were served, and the last ended with %v", r.served.Load(), err)
		}
	})
}

func TestDistrustIsUnseenWhenBothEndsHaveNewFiles(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		server, client := hold(issue(t, ca, runnerA)), hold(issue(t, ca, operatorA))
		call := p.serve(t, using(server)).dial(t, using(client, named))
		for range 5 {
			must(t, call.try())
			ca = ca.Rotate().Distrust()
			server.Store(issue(t, ca, runnerA))
			client.Store(issue(t, ca, operatorA))
		}
	})
}

func TestRenewalUnderConcurrentCalls(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		server, client := hold(issue(t, ca, runnerA)), hold(issue(t, ca, operatorA))
		r := p.serve(t, using(server))
		call := r.dial(t, using(client, named))
		finish := r.startSlow(t, call)
		var callers sync.WaitGroup
		for i := range 4 {
			callers.Go(func() {
				for n := range 100 {
					if err := call.try(); err != nil {
						t.Error(err)
						return
					}
					switch {
					case i == 0 && n%10 == 0:
						server.Store(issue(t, ca, runnerA))
					case i == 1 && n%10 == 5:
						client.Store(issue(t, ca, operatorA))
					}
				}
			})
		}
		callers.Wait()
		must(t, finish())
		if n := r.accepted.Load(); n < 5 {
			t.Errorf("only %d connections", n)
		}
	})
}

// The server's own GOAWAY frames then follow one that it never sent.
func TestGracefulStopAfterARenewalCutsNoCall(t *testing.T) {
	eachProtocolInBubble(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		r := p.serveInMemory(t, using(issueFor(t, ca, runnerA, lifetime)))
		finish := r.startSlow(t, r.dial(t, using(issue(t, ca, operatorA), named)))
		time.Sleep(lifetime)
		var stopping sync.WaitGroup
		stopping.Go(r.stopGracefully)
		time.Sleep(lifetime)
		must(t, finish())
		stopping.Wait()
	})
}

// bufconn, which many programs test with, has timeouts that are not temporary.
func TestRenewalCutsNoCallOverBufconn(t *testing.T) {
	ca := testpki.NewCA()
	client := hold(issue(t, ca, operatorA))
	r := overGRPC.serveOn(t, bufconn.Listen(1<<16), plain(issue(t, ca, runnerA)))
	call := r.dial(t, using(client, named))
	finish := r.startSlow(t, call)
	client.Store(issue(t, ca, operatorA))
	eventually(t, "a new connection", func() bool {
		must(t, call.try())
		return r.accepted.Load() == 2
	})
	must(t, finish())
}

func TestAuthorizerIsAskedOnlyWhenSomethingChanges(t *testing.T) {
	eachProtocolInBubble(t, func(t *testing.T, p protocol) {
		ca := testpki.NewCA()
		asked := 0
		source := hold(issue(t, ca, runnerA))
		r := p.serveInMemory(t, using(source, mtls.WithAuthorizer(func(mtls.Identity, mtls.Peer) error {
			asked++
			return nil
		})))
		call := r.dial(t, using(issue(t, ca, operatorA), named))
		for want := 1; want <= 2; want++ {
			for range 5 {
				must(t, call.try())
			}
			if synctest.Wait(); asked != want || r.accepted.Load() != 1 {
				t.Fatalf("asked %d times over %d connections, want %d over one", asked, r.accepted.Load(), want)
			}
			source.Store(rebuild(t, source.Load(), source.Load().Chain(), ca.Rotate().Roots))
		}
	})
}
