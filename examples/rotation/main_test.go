package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"
)

func TestRun(t *testing.T) {
	for name, test := range map[string]struct {
		options options
		err     error
		lines   []string
	}{
		"three rotations fail no handshake": {options{}, nil, []string{
			`CA +generation 4 signs; roots trusted: 4, epoch: \d`,
			`team-a +serves .* bridges: 3, roots: 4`,
			`team-a \(reloads its files\): \d{3,} handshakes, 0 failed`,
			`team-b \(reads its files once\): \d{3,} handshakes, 0 failed`,
			`failed handshakes: 0`,
		}},
		"failures after a distrust are counted": {options{distrust: true}, errHandshakes, []string{
			`team-b +first failure: .*TLS failed.*`,
			`team-b \(reads its files once\): \d+ handshakes, [1-9]\d* failed`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			if err := run(t.Context(), test.options, &out); !errors.Is(err, test.err) {
				t.Errorf("got error %v, want %v", err, test.err)
			}
			for _, line := range test.lines {
				if !regexp.MustCompile(`(?m)` + line + `$`).MatchString(out.String()) {
					t.Errorf("no line matches %s in:\n%s", line, &out)
				}
			}
			if n := len(regexp.MustCompile(`team-b +serves`).FindAllString(out.String(), -1)); n != 1 {
				t.Errorf("the runner that reads once read %d times", n)
			}
		})
	}
}
