package webhook

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/internal/events"
)

// reminder is how often a failure that persists is told again.
const reminder = 10 * time.Minute

// A reporter tells the log and an Event what happened to a subject, such as
// "Deployment team-a/web".
type reporter struct {
	log    logr.Logger
	events *events.Recorder // set when the Injector starts

	mu   sync.Mutex
	told map[complaint]time.Time
}

type complaint struct{ subject, reason, message string }

// done reports a write.
func (r *reporter) done(subject, reason, message string) {
	r.log.Info(message, "object", subject, "reason", reason)
	r.events.Record(corev1.EventTypeNormal, subject, reason, subject+": "+message)
}

// failed reports err, unless it is nil, comes of stopping, or was told lately.
func (r *reporter) failed(subject, reason string, err error) {
	if err == nil || errors.Is(err, context.Canceled) || !r.isNews(complaint{subject, reason, err.Error()}) {
		return
	}
	r.log.Error(err, "Cannot keep an object current", "object", subject, "reason", reason)
	r.events.Record(corev1.EventTypeWarning, subject, reason, subject+": "+err.Error())
}

func (r *reporter) isNews(c complaint) bool {
	const mostRemembered = 4096
	r.mu.Lock()
	defer r.mu.Unlock()
	if at, ok := r.told[c]; ok && time.Since(at) < reminder {
		return false
	}
	if r.told == nil || len(r.told) >= mostRemembered {
		r.told = map[complaint]time.Time{}
	}
	r.told[c] = time.Now()
	return true
}
