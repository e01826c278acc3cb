package server

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
)

// A visitor is a connection that only has an address, and notes its closing.
type visitor struct {
	net.Conn
	address string
	closed  *[]string
}

func (v visitor) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(v.address))
}

func (v visitor) Close() error {
	*v.closed = append(*v.closed, v.address)
	return nil
}

func TestWhoLosesAPlaceInTheLobby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var closed []string
		l := &lobby{size: 4, perCaller: 1, owned: map[string]int{}, evicted: func(string) {}}
		enter := func(address string) *connection { return l.enter(visitor{address: address, closed: &closed}) }
		want := func(what string, taken int, addresses ...string) {
			t.Helper()
			synctest.Wait()
			if l.taken != taken || !slices.Equal(closed, addresses) {
				t.Fatalf("%s: %d places are taken and %v closed, want %d and %v", what, l.taken, closed, taken, addresses)
			}
			closed = nil
		}

		operator, own, spare := new("operator"), enter("192.0.2.1:1"), enter("192.0.2.1:2")
		own.claim(operator)
		spare.claim(operator)
		own.begin(t.Context())
		want("a caller takes out only its share", 1)

		first, second := enter("192.0.2.2:1"), enter("192.0.2.2:2")
		enter("192.0.2.2:3")
		third := enter("192.0.2.3:1")
		want("the busiest host loses its oldest", 4, "192.0.2.2:1")
		if first.claim(new("other")); first.begin(t.Context()) {
			t.Error("a closed connection took a call")
		}

		second.leave()
		second.leave()
		ctx, cancel := context.WithCancel(t.Context())
		third.begin(ctx)
		want("a call takes a place", 4)
		cancel()
		want("and gives it back", 3)
		third.begin(t.Context())
		third.begin(t.Context())
		want("calls make a host the busiest", 2, "192.0.2.3:1")

		own.leave()
		spare.claim(operator)
		want("a closed connection frees its caller's share", 1)
		spare.leave()
		if len(l.owned) > 0 {
			t.Errorf("it still counts %v", l.owned)
		}
	})
}
