package rotator

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

// announceStep tells the log, an Event and a metric of a step that is now stored.
func (k *keeper) announceStep(step ca.Step, before *secrets.State) {
	switch step.Action {
	case ca.ActionRotate:
		k.metrics.rotations.WithLabelValues(step.Reason).Inc()
		k.announce(corev1.EventTypeNormal, "CARotated", "Rotated the CA", step.Reason)
	case ca.ActionReplace:
		k.metrics.rotations.WithLabelValues(step.Reason).Inc()
		k.announce(corev1.EventTypeWarning, "CAReplaced", "Replaced the expired CA", step.Reason)
	case ca.ActionRetire:
		k.announce(corev1.EventTypeNormal, "CARetired", "Retired the oldest generation", step.Reason)
	case ca.ActionRaise, ca.ActionDistrust: // the first changes nothing that anybody holds
	}
	if k.held.state.Authority.Epoch > before.Authority.Epoch {
		k.announce(corev1.EventTypeWarning, "CADistrusted", "Distrusted the older generations", step.Reason)
	}
}

func (k *keeper) announce(eventType, event, what, reason string) {
	state := k.held.state
	status, next := state.Status(), state.Authority.Next(state.Policy(), k.now())
	k.log.Info(what, "reason", reason, "generation", status.Generation, "epoch", status.Epoch,
		"notAfter", status.NotAfter, "next", string(next.Action), "at", next.At.UTC().Truncate(time.Second))
	k.events.Record(eventType, k.installation.CASecret().String(), event,
		fmt.Sprintf("%s (%s): generation %d signs, in epoch %d, and the bundle holds %d; next is %s at %s", what, reason,
			status.Generation, status.Epoch, len(state.Authority.Generations), next.Action, next.At.UTC().Format(time.RFC3339)))
}

// reminder is how often a lasting failure is reported again. Events expire, and
// the recorder drops any that keep coming faster.
const reminder = 5 * time.Minute

// complaints tells the log, an Event and a metric why the CA cannot be kept.
type complaints struct {
	*Rotator
	last string // empty while all is well
	at   time.Time
}

func (c *complaints) lodge(err error) {
	reason, now := c.metrics.failed(err), c.now()
	if err.Error() == c.last && now.Sub(c.at).Abs() < reminder {
		return
	}
	c.last, c.at = err.Error(), now
	c.log.Error(err, "Cannot keep the CA")
	c.events.Record(corev1.EventTypeWarning, c.installation.CASecret().String(), reason, c.last)
}

func (c *complaints) withdraw() {
	if c.last != "" {
		c.last = ""
		c.log.Info("The CA is in order again")
		c.events.Record(corev1.EventTypeNormal, c.installation.CASecret().String(), "CAUsable", "The CA is in order again")
	}
}
