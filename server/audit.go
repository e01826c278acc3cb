package server

import (
	"sync/atomic"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"

	"github.com/rotorca/rotorca/api"
)

// Lines a second, and at once, for refusals that no caller's limit bounds.
const noiseRate, noiseBurst = 20, 100

// An audit logs who was given or refused what. It is never handed a token.
type audit struct {
	log     logr.Logger
	noise   *rate.Limiter
	omitted atomic.Int64
}

func newAudit(log logr.Logger) *audit {
	return &audit{log: log, noise: rate.NewLimiter(noiseRate, noiseBurst)}
}

func (a *audit) of(c *caller) logr.Logger {
	log := a.log.WithValues("method", c.method)
	if c.account != nil {
		log = log.WithValues("caller", c.account.name)
	}
	if c.address != "" {
		log = log.WithValues("from", c.address)
	}
	return log
}

// refused logs a call that failed. The request is any message of the protocol, or nil.
func (a *audit) refused(c *caller, request any, err error) {
	reason := api.ReasonOf(err)
	if reason == "" {
		return // the caller went away
	}
	log := a.of(c)
	// These come before any review of rights, and so can come from any pod.
	if c.account == nil || reason == api.ErrRateLimited || reason == api.ErrInvalidRequest {
		log = a.rationed(log)
	}
	if r, ok := request.(interface{ GetNamespace() string }); ok {
		log = log.WithValues("namespace", clip(r.GetNamespace()))
	}
	if r, ok := request.(interface{ GetProfile() string }); ok {
		log = log.WithValues("profile", clip(r.GetProfile()))
	}
	log.Info("Refused", "reason", string(reason), "err", err.Error())
}

// evicted logs a connection that lost its place in the lobby.
func (a *audit) evicted(address string) {
	a.rationed(a.log).Info("Closed a connection that had shown no right to a profile, to make room", "from", address)
}

// turnedAway logs a connection that was refused its handshake.
func (a *audit) turnedAway(address string) {
	a.rationed(a.log).Info("Closed a new connection, since there are too many from its host", "from", address)
}

// rationed returns log for one line, or a Logger that discards if there is too much noise.
func (a *audit) rationed(log logr.Logger) logr.Logger {
	if !a.noise.Allow() {
		a.omitted.Add(1)
		return logr.Discard()
	}
	if omitted := a.omitted.Swap(0); omitted > 0 {
		return log.WithValues("omitted", omitted)
	}
	return log
}

// clip cuts a name that has not been validated to a little more than a valid one.
func clip(name string) string { return name[:min(len(name), 70)] }
