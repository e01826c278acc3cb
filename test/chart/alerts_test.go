package chart

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/monitoring"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	_, err := run(t, "promtool", "test", "rules", filepath.Join("testdata", "alerts.yaml"))
	cluster.Must(t, err)
}

func TestEveryAlertIsTestedAndHasARunbookEntry(t *testing.T) {
	t.Parallel()
	cases, runbook := readFile(t, "testdata", "alerts.yaml"), readFile(t, cluster.Root(t), "docs", "runbook.md")
	alerts := monitoring.Alerts(t)
	for _, alert := range alerts {
		if !strings.Contains(cases, "- alertname: "+alert.Alert+"\n") {
			t.Errorf("no case in testdata/alerts.yaml makes %s fire", alert.Alert)
		}
		if !strings.Contains(runbook, "\n## "+alert.Alert+"\n") {
			t.Errorf("docs/runbook.md has no entry for %s", alert.Alert)
		}
	}
	if entries := strings.Count(runbook, "\n## Rotorca"); entries != len(alerts) {
		t.Errorf("docs/runbook.md has %d entries for %d alerts", entries, len(alerts))
	}
}

func TestPrometheusRuleCoversItsOwnInstallation(t *testing.T) {
	t.Parallel()
	type prometheusRule struct {
		Spec struct {
			Groups []struct {
				Name  string             `json:"name"`
				Rules []monitoring.Alert `json:"rules"`
			} `json:"groups"`
		} `json:"spec"`
	}
	spec := find[prometheusRule](t, render(t, everything(t)), "PrometheusRule", "rotorca").Spec
	rules, err := json.Marshal(spec)
	cluster.Must(t, err)
	_, err = run(t, "promtool", "check", "rules", writeFile(t, string(rules)))
	cluster.Must(t, err)

	alerts := spec.Groups[0].Rules
	if want := len(monitoring.Alerts(t)) - 1; len(alerts) != want {
		t.Errorf("with one disabled there are %d alerts, want %d", len(alerts), want)
	}
	for _, alert := range alerts {
		if strings.Count(alert.Expr, `{installation="rotorca-system/rotorca"`) != len(monitoring.Query{Expr: alert.Expr}.Metrics()) {
			t.Errorf("%s reads other installations: %s", alert.Alert, alert.Expr)
		}
		if alert.Labels["team"] != "platform" || alert.Annotations["runbook_url"] != "https://example.org/runbook#"+strings.ToLower(alert.Alert) {
			t.Errorf("%s has labels %v and annotations %v", alert.Alert, alert.Labels, alert.Annotations)
		}
	}
}

func TestDashboardIsShippedIntact(t *testing.T) {
	t.Parallel()
	shipped := find[corev1.ConfigMap](t, render(t, everything(t)), "ConfigMap", "rotorca-dashboard").Data["rotorca.json"]
	if diff := cmp.Diff(readFile(t, chartDir(t), "files", "dashboard.json"), shipped); diff != "" || !json.Valid([]byte(shipped)) {
		t.Errorf("the ConfigMap does not hold the dashboard as JSON:\n%s", diff)
	}
}
