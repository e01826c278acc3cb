package cluster

import (
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen. It is
// generous, since only a failing test waits it out.
const Patience = 90 * time.Second

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls until check returns nil. After [Patience] it fails the test
// with check's last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Consistently polls for the given time, and fails the test at check's first error.
func Consistently(t testing.TB, span time.Duration, check func() error) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		elapsed := time.Since(began)
		if err := check(); err != nil {
			t.Fatalf("after %s: %v", elapsed.Round(time.Millisecond), err)
		}
		if elapsed > span {
			return
		}
	}
}

// Receive returns the next value from ch, or the zero value if ch is closed.
// After [Patience] it fails the test.
func Receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	var value T
	select {
	case value = <-ch:
	case <-time.After(Patience):
		t.Fatalf("nothing came on a %T in %s", ch, Patience)
	}
	return value
}
