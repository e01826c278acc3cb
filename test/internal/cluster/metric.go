package cluster

import (
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// Metric returns the sum of the counters or gauges of that name which have all
// the given labels, each "key=value". With no such series it returns -1.
func Metric(t testing.TB, gatherer prometheus.Gatherer, name string, labels ...string) float64 {
	t.Helper()
	families, err := gatherer.Gather()
	Must(t, err)
	sum, found := 0.0, false
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			lacking := slices.Clone(labels)
			for _, pair := range series.GetLabel() {
				lacking = slices.DeleteFunc(lacking, func(label string) bool { return label == pair.GetName()+"="+pair.GetValue() })
			}
			if len(lacking) == 0 {
				sum, found = sum+series.GetCounter().GetValue()+series.GetGauge().GetValue(), true
			}
		}
	}
	if !found {
		return -1
	}
	return sum
}
