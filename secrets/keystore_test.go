package secrets_test

import (
	"strings"
	"testing"

	"github.com/rotorca/rotorca/secrets"
)

func TestOnlyAPasswordThatJavaAcceptsIsKept(t *testing.T) {
	state := newState(secrets.Profile{PKCS12: true})
	for password, want := range map[string]bool{
		"sixsix": true, strings.Repeat("a", 128): true,
		"short": false, strings.Repeat("a", 129): false, "password\n": false, "pässword": false,
	} {
		old := &secrets.Object{Data: map[string][]byte{"password": []byte(password)}}
		if kept := string(mint(t, state, "team-a", old).Data["password"]) == password; kept != want {
			t.Errorf("%q: kept is %t", password, kept)
		}
	}
}
