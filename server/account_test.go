package server

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestGuessesAreRationedAndAllowedProfilesAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newAccounts(Config{})
		guesser := all.of("guesser")
		guesser.noteDecision("own", true)
		for _, want := range []int{100, 10} {
			asked := 0
			for i := range 1000 {
				if guesser.mayAsk(fmt.Sprint("guess-", i)) == nil {
					asked++
				}
			}
			if asked != want {
				t.Errorf("%d guesses got through, want %d", asked, want)
			}
			if guesser.mayAsk("own") != nil || all.of("other").mayAsk("any") != nil {
				t.Error("the guesses held up its own profile, or another caller")
			}
			time.Sleep(time.Second)
		}
	})
}
