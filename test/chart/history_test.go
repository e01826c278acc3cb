package chart

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/monitoring"
)

// These tests run the real rotator in simulated time, and replay what it exported
// to promtool. Times are in steps, and the CA lives for three leaves.

const (
	// leaf is the shortest lifetime that the alerts are meant for.
	leaf = 10 * time.Minute
	step = leaf / 100
)

func TestHealthyRotationsRaiseNoAlert(t *testing.T) {
	t.Parallel()
	h := record(t, 420, false)
	h.expect(t,
		check{420, `rotorca_ca_signing_generation == 3`},
		check{420, `absent_over_time(ALERTS[30d])`}, // not even a pending one
	)
}

func TestRefusedWritesRaiseAlertsWellBeforeExpiry(t *testing.T) {
	t.Parallel()
	h := record(t, 262, true)
	h.expect(t,
		check{49, `absent_over_time(ALERTS[30d])`},
		// The leaves expire at 100.
		check{84, firing("RotorcaRenewalsOverdue")},
		check{86, firing("RotorcaCertificateExpiring")},
		// The rotation is due at 200, and the root expires at 300.
		check{199, "absent(" + firing("RotorcaRotationOverdue") + ")"},
		check{214, firing("RotorcaRotationOverdue")},
		check{249, "absent(" + firing("RotorcaCAExpiring") + ")"},
		check{261, firing("RotorcaCAExpiring")},
	)
}

func TestAnOutageRaisesAnAlertBeforeExpiry(t *testing.T) {
	t.Parallel()
	// At worst it starts at 67, just before a renewal. The leaves expire at 100.
	for alert, after := range map[string]string{"RotorcaDown": "stale", "RotorcaNoLeader": "0x33"} {
		h := history{`rotorca_leader{installation="a/b"}`: {"1x66", after}}
		h.expect(t, check{87, firing(alert)})
	}
}

func firing(alert string) string { return `ALERTS{alertstate="firing", alertname="` + alert + `"}` }

// A history holds each series' values, one a step.
type history map[string][]string

func record(t *testing.T, steps int, refuseWrites bool) history {
	h := history{}
	synctest.Test(t, func(t *testing.T) {
		store, registry, start := &memoryStore{objects: map[secrets.Ref]*secrets.Object{}}, prometheus.NewRegistry(), time.Now()
		rot, err := rotator.New(store, rotator.Config{
			Profiles: []rotator.Profile{{Lifetime: leaf}}, CALifetime: 3 * leaf, Mint: tenants[:2], Registerer: registry,
		})
		cluster.Must(t, err)
		go rot.Start(t.Context()) //nolint:errcheck // it fails only when started twice
		go rot.Lead(t.Context())  //nolint:errcheck // likewise
		time.Sleep(time.Second)

		store.refuse(refuseWrites)
		for i := range steps + 1 {
			synctest.Wait()
			h.scrape(t, registry, i, start)
			time.Sleep(step)
		}
	})
	return h
}

func (h history) scrape(t *testing.T, registry prometheus.Gatherer, at int, start time.Time) {
	families, err := registry.Gather()
	cluster.Must(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if metric.GetGauge() == nil {
				continue
			}
			series, value := family.GetName()+"{", metric.GetGauge().GetValue()
			for _, label := range metric.GetLabel() {
				series += fmt.Sprintf("%s=%q,", label.GetName(), label.GetValue())
			}
			series += "}"
			if strings.HasSuffix(family.GetName(), "_timestamp_seconds") {
				value -= float64(start.Unix()) // promtool's clock starts at zero
			}
			gap := slices.Repeat([]string{"_"}, at-len(h[series]))
			h[series] = append(append(h[series], gap...), strconv.FormatFloat(value, 'f', -1, 64))
		}
	}
}

// A check is a query that must have a result at some step.
type check struct {
	step  int
	query string
}

func (h history) expect(t *testing.T, checks ...check) {
	t.Helper()
	type object = map[string]any
	seconds := func(steps int) string { return fmt.Sprintf("%ds", steps*int(step.Seconds())) }
	var inputs, tests []object
	for series, values := range h {
		inputs = append(inputs, object{"series": series, "values": strings.Join(values, " ")})
	}
	for _, c := range checks {
		tests = append(tests, object{"expr": "group(" + c.query + ")", "eval_time": seconds(c.step), "exp_samples": []object{{"labels": "{}", "value": 1}}})
	}
	file, err := json.Marshal(object{
		"rule_files":          []string{monitoring.RuleFile(t)},
		"evaluation_interval": seconds(1),
		"tests":               []object{{"interval": seconds(1), "input_series": inputs, "promql_expr_test": tests}},
	})
	cluster.Must(t, err)
	_, err = run(t, "promtool", "test", "rules", writeFile(t, string(file)))
	cluster.Must(t, err)
}

// memoryStore is a store that works in simulated time. It has one writer, so
// it needs no compare-and-swap, and its watches have no news.
type memoryStore struct {
	mu       sync.Mutex
	objects  map[secrets.Ref]*secrets.Object
	version  int
	refusing bool
}

func (s *memoryStore) refuse(writes bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusing = writes
}

func (s *memoryStore) Get(ctx context.Context, ref secrets.Ref) (*secrets.Object, error) {
	if found, _ := s.List(ctx, ref); len(found) > 0 {
		return found[0], nil
	}
	return nil, secrets.ErrNotFound
}

func (s *memoryStore) List(_ context.Context, match secrets.Ref) ([]*secrets.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.objects)), func(obj *secrets.Object) bool {
		return obj.Kind != match.Kind || obj.Name != match.Name || match.Namespace != "" && obj.Namespace != match.Namespace
	}), nil
}

func (s *memoryStore) Put(_ context.Context, obj *secrets.Object) (*secrets.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusing && obj.Kind == secrets.KindSecret {
		return nil, api.ErrForbidden
	}
	s.version++
	stored := *obj
	stored.ResourceVersion = strconv.Itoa(s.version)
	s.objects[obj.Ref()] = &stored
	return &stored, nil
}

func (*memoryStore) Delete(context.Context, *secrets.Object) error { return api.ErrForbidden }

func (s *memoryStore) Watch(ctx context.Context, match secrets.Ref, w secrets.Watcher) error {
	found, _ := s.List(ctx, match)
	w.Listed(found, time.Now())
	<-ctx.Done()
	return ctx.Err()
}
