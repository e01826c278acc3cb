package server

import (
	"cmp"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"github.com/rotorca/rotorca/api"
)

const (
	defaultRate        = 1000
	defaultConcurrency = 64

	// Any pod can authenticate, and each profile name that it tries costs a review.
	guessRate, guessBurst = 10, 100

	maxAccounts = 4096
	// maxRemembered bounds each of an account's maps, which then starts afresh.
	maxRemembered = 1 << 16
)

// accounts hold what the server keeps about each caller.
type accounts struct {
	rate        float64
	burst       int
	concurrency int
	socket      *account // shared by all who can connect, and unlimited

	mu     sync.Mutex
	byName *lru.Cache
}

func newAccounts(config Config) *accounts {
	perSecond := cmp.Or(config.RequestsPerSecond, defaultRate)
	return &accounts{
		rate:        perSecond,
		burst:       cmp.Or(config.Burst, int(min(math.Ceil(2*perSecond), math.MaxInt32))),
		concurrency: cmp.Or(config.Concurrency, defaultConcurrency),
		socket:      newAccount("(socket)", rate.NewLimiter(rate.Inf, 0), math.MaxInt),
		byName:      lru.New(maxAccounts),
	}
}

func (a *accounts) of(name string) *account {
	a.mu.Lock()
	defer a.mu.Unlock()
	found, _ := a.byName.Get(name)
	known, ok := found.(*account)
	if !ok {
		known = newAccount(name, rate.NewLimiter(rate.Limit(a.rate), a.burst), a.concurrency)
		a.byName.Add(name, known)
	}
	return known
}

// An account is one caller's limits and history, whichever token it shows.
type account struct {
	name           string
	calls, streams quota
	guesses        *rate.Limiter

	mu       sync.Mutex
	profiles map[string]bool  // that it was last allowed to use
	logged   map[grant]string // the revision last logged as given to it
}

func newAccount(name string, limiter *rate.Limiter, concurrency int) *account {
	return &account{
		name:     name,
		calls:    quota{kind: "calls in flight", rate: limiter, limit: int64(concurrency)},
		streams:  quota{kind: "open streams", rate: limiter, limit: int64(concurrency)},
		guesses:  rate.NewLimiter(guessRate, guessBurst),
		profiles: map[string]bool{},
		logged:   map[grant]string{},
	}
}

// mayAsk rations requests for profiles that the caller has not been allowed.
func (a *account) mayAsk(profile string) error {
	a.mu.Lock()
	known := a.profiles[profile]
	a.mu.Unlock()
	if known || a.guesses.Allow() {
		return nil
	}
	return fmt.Errorf("%w: over %d requests a second for profiles that the caller may not use", api.ErrRateLimited, guessRate)
}

func (a *account) noteDecision(profile string, allowed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !allowed {
		delete(a.profiles, profile)
		return
	}
	if len(a.profiles) >= maxRemembered {
		clear(a.profiles)
	}
	a.profiles[profile] = true
}

// isNews reports whether the caller was last given another revision, or none.
func (a *account) isNews(secret grant, revision string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.logged[secret] == revision {
		return false
	}
	if len(a.logged) >= maxRemembered {
		clear(a.logged)
	}
	a.logged[secret] = revision
	return true
}

// A quota limits how often something starts, and how much of it runs at once.
// It refuses rather than queues, so that a caller cannot pile up work.
type quota struct {
	kind    string
	rate    *rate.Limiter
	limit   int64
	running atomic.Int64
}

func (q *quota) run(work func() error) error {
	defer q.running.Add(-1)
	if q.running.Add(1) > q.limit {
		return fmt.Errorf("%w: the caller is over its limit of %d %s", api.ErrRateLimited, q.limit, q.kind)
	}
	if !q.rate.Allow() {
		return fmt.Errorf("%w: the caller is over its limit of %g requests a second", api.ErrRateLimited, float64(q.rate.Limit()))
	}
	return work()
}
