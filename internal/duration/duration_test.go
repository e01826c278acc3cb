package duration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rotorca/rotorca/internal/duration"
)

func TestParseAndFormat(t *testing.T) {
	const day = 24 * time.Hour
	for _, test := range []struct {
		text      string
		want      time.Duration
		formatted string
	}{
		{"0", 0, "0s"},
		{"90s", 90 * time.Second, "1m30s"},
		{"1.5h", 90 * time.Minute, "1h30m"},
		{"168h0m0s", 7 * day, "7d"},
		{"36h", 36 * time.Hour, "1d12h"},
		{"2w", 14 * day, "14d"},
		{"1y1d", 366 * day, "366d"},
		{"-1h", -time.Hour, "-1h0m0s"},
		{"1500us", 1500 * time.Microsecond, "1.5ms"},
	} {
		if got, err := duration.Parse(test.text); got != test.want || err != nil || duration.Format(got) != test.formatted {
			t.Errorf("%s: got %s, written %s, %v", test.text, got, duration.Format(got), err)
		}
	}
	for _, text := range []string{"", "7", "d", "7 days", "1M", "999y", strings.Repeat("9", 1000)} {
		if got, err := duration.Parse(text); err == nil || !strings.Contains(err.Error(), "such as") || len(err.Error()) > 100 {
			t.Errorf("%.20q: got %s, %v", text, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{"7d", "1y2w3d4h5m6s7ms", "-1.5h", "292y", "2562047h47m16.854775807s"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := duration.Parse(text); err == nil {
			if again, err := duration.Parse(duration.Format(d)); again != d || err != nil {
				t.Errorf("%s was written %s and read as %s, %v", d, duration.Format(d), again, err)
			}
		}
	})
}
