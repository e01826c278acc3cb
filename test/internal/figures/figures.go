// Package figures reports the medians of a benchmark that times its own rounds.
package figures

import (
	"slices"
	"testing"
	"time"
)

// Rounds holds each round's value of each metric, by unit.
type Rounds map[string][]float64

// Add records one round's value.
func (r Rounds) Add(unit string, value float64) { r[unit] = append(r[unit], value) }

// Report gives the medians to the benchmark, and logs the rounds.
func (r Rounds) Report(b *testing.B) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	for unit, values := range r {
		b.ReportMetric(Percentile(values, 50), unit)
		b.Logf("%s by round: %.3g", unit, values)
	}
}

// Percentile returns the value that p in a hundred lie below.
func Percentile[T float64 | time.Duration](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[len(values)*p/100]
}
