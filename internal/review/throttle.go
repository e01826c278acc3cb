package review

import (
	"fmt"
	"net"

	"golang.org/x/time/rate"

	"github.com/rotorca/rotorca/api"
)

// Reviews a second, and at once, of tokens that have not been accepted before.
const (
	laneRate, laneBurst     = 10, 20
	sharedRate, sharedBurst = 50, 100

	maxHosts = 4096
)

// A throttle rations the reviews of unknown tokens, so that a flood of them
// neither reaches the API server nor keeps a caller with a new token out.
//
// Each host has two lanes, so that junk does not hold up a plausible token even
// from behind the same proxy. Hosts from which no token has ever been accepted
// also share one ration, which bounds a flood from many addresses.
type throttle struct {
	lanes   *recent[lane, *rate.Limiter]
	vouched *recent[string, struct{}]
	shared  *rate.Limiter
}

type lane struct {
	host      string
	plausible bool
}

func newThrottle() *throttle {
	return &throttle{
		lanes:   newRecent[lane, *rate.Limiter](2 * maxHosts),
		vouched: newRecent[string, struct{}](maxHosts),
		shared:  rate.NewLimiter(sharedRate, sharedBurst),
	}
}

// admit takes one review from the source's ration. Calls come one at a time.
func (t *throttle) admit(source string, plausible bool) error {
	key := lane{hostOf(source), plausible}
	own, ok := t.lanes.get(key)
	if !ok {
		own = rate.NewLimiter(laneRate, laneBurst)
		t.lanes.put(key, own)
	}
	if _, vouched := t.vouched.get(key.host); own.Allow() && (vouched || t.shared.Allow()) {
		return nil
	}
	return fmt.Errorf("%w: too many unknown tokens are being presented; try again shortly", api.ErrRateLimited)
}

func (t *throttle) vouchFor(source string) { t.vouched.put(hostOf(source), struct{}{}) }

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}
