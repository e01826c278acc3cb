package rotator_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rotorca/rotorca/rotator"
)

func TestConfigErrorsNameTheirCause(t *testing.T) {
	if err := (rotator.Config{}).Validate(); err != nil {
		t.Errorf("the zero Config: %v", err)
	}
	for want, config := range map[string]rotator.Config{
		`installation name "My_Operator"`: {Name: "My_Operator"},
		`installation namespace "../etc"`: {Namespace: "../etc"},
		`trust domain`:                    {TrustDomain: "spiffe://example.org"},
		`CA lifetime 1h is under`:         {CALifetime: time.Hour},
		`profile "ca"`:                    {Profiles: []rotator.Profile{{Name: "ca"}}},
		`write limit -1`:                  {WriteLimit: -1},
		`write limit NaN`:                 {WriteLimit: math.NaN()},
		`namespace "Team A"`:              {Mint: []string{"Team A"}},
		`no profile allows namespace "b"`: {Mint: []string{"b"}, Profiles: []rotator.Profile{{Namespaces: []string{"a"}}}},
	} {
		if err := config.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %s", err, want)
		}
	}
}
