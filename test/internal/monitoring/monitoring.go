// Package monitoring reads the alert rules and the dashboard that the chart ships.
package monitoring

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/rotorca/rotorca/test/internal/cluster"
)

// An Alert is one alerting rule.
type Alert struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// RuleFile returns the path of the alert rules.
func RuleFile(t testing.TB) string { return file(t, "alerts.yaml") }

// Alerts returns the alert rules.
func Alerts(t testing.TB) []Alert {
	var rules struct {
		Groups []struct {
			Rules []Alert `json:"rules"`
		} `json:"groups"`
	}
	read(t, RuleFile(t), &rules)
	if len(rules.Groups) != 1 || len(rules.Groups[0].Rules) == 0 {
		t.Fatal("the chart expects one group of rules")
	}
	return rules.Groups[0].Rules
}

// A Query is an expression from an alert or a panel.
type Query struct {
	// Source names the alert or the panel.
	Source string
	Expr   string
	// Text is what is shown with the result, and may name its labels.
	Text string
}

// Queries returns every query, with the dashboard's variables filled in.
func Queries(t testing.TB, installation string) []Query {
	var dashboard struct {
		Panels []struct {
			Title   string `json:"title"`
			Targets []struct {
				Expr   string `json:"expr"`
				Legend string `json:"legendFormat"`
			} `json:"targets"`
		} `json:"panels"`
	}
	read(t, file(t, "dashboard.json"), &dashboard)

	var queries []Query
	variables := strings.NewReplacer("$installation", installation, "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, Query{"panel " + panel.Title, variables.Replace(target.Expr), target.Legend})
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	for _, alert := range Alerts(t) {
		queries = append(queries, Query{"alert " + alert.Alert, alert.Expr, alert.Annotations["description"]})
	}
	return queries
}

var (
	metricName = regexp.MustCompile(`\brotorca_\w+`)
	labelList  = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)|(\w+)(?:=~?|!=)"|\$labels\.(\w+)|\{\{(\w+)\}\}`)
	word       = regexp.MustCompile(`\w+`)
)

// Metrics returns the metric names in the query.
func (q Query) Metrics() []string { return metricName.FindAllString(q.Expr, -1) }

// Labels returns the labels by which the query selects, groups or is shown.
func (q Query) Labels() []string {
	var labels []string
	for _, match := range labelList.FindAllStringSubmatch(q.Expr+"\n"+q.Text, -1) {
		labels = append(labels, word.FindAllString(strings.Join(match[1:], " "), -1)...)
	}
	return labels
}

func file(t testing.TB, name string) string {
	return filepath.Join(cluster.Root(t), "charts", "rotorca", "files", name)
}

func read[T any](t testing.TB, path string, into *T) {
	t.Helper()
	data, err := os.ReadFile(path)
	cluster.Must(t, err)
	cluster.Must(t, yaml.Unmarshal(data, into))
}
