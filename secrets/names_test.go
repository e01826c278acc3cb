package secrets_test

import (
	"crypto/x509"
	"strings"
	"testing"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

// isolationCases are two templates, each of a profile that is pinned to the
// namespaces beside it, if there are any.
var isolationCases = []struct {
	first, firstPin, second, secondPin string
	safe                               bool
}{
	{"*.{namespace}.pod.{domain}", "", "db.{namespace}.svc", "", true},
	{"*.db.{namespace}.svc.{domain}", "", "db.{namespace}.svc.{domain}", "", true},
	{"db-{namespace}.test", "", "web-{namespace}.test", "", true},
	{"{namespace}.test", "", "{namespace}.test", "", true},
	{"{namespace}.test", "", "a.test", "a", true},
	{"{namespace}.test", "b", "c.test", "a", true},
	{"{namespace}.test", "", "hook.a.svc", "a", true},
	{"{namespace}.test", "", "b.test", "a", false},
	{"{namespace}.test", "", "a.test", "a,b", false},
	{"{namespace}.test", "", "*.x.test", "a", true},
	{"{namespace}.x.test", "", "*.x.test", "a", false},
	{"{namespace}.test", "", "db-{namespace}.test", "", false},
	{"a{namespace}.test", "", "{namespace}a.test", "", false},
	{"a.{namespace}.test", "", "{namespace}.b.test", "", false},
	{"{namespace}.test", "", "hook.b.svc", "a", false},
	{"{namespace}.test", "", "db-0.db.b.svc", "a", false},
	{"{namespace}.test", "", "db-0.db.b.svc.{domain}", "a", false},
	{"{namespace}.test", "", "{namespace}.b.svc.{domain}", "", false},
	{"{namespace}.test", "", "*.a{namespace}.pod.{domain}", "", false},
	{"{namespace}.test", "", "a.b.{namespace}", "", false},
}

func twoProfiles(first, firstPin, second, secondPin string) (secrets.Settings, error) {
	profile := func(name, template, pin string) secrets.Profile {
		p := secrets.Profile{Name: name, DNSNames: []string{template}}
		if pin != "" {
			p.Namespaces = strings.Split(pin, ",")
		}
		return p
	}
	return secrets.Settings{Profiles: []secrets.Profile{profile("first", first, firstPin), profile("second", second, secondPin)}}.Complete(installation)
}

func TestIsolation(t *testing.T) {
	for _, c := range isolationCases {
		want := "a name of another's"
		if c.safe {
			want = ""
		}
		t.Run(c.first+" and "+c.second, func(t *testing.T) {
			_, err := twoProfiles(c.first, c.firstPin, c.second, c.secondPin)
			wantError(t, err, want)
			_, err = twoProfiles(c.second, c.secondPin, c.first, c.firstPin)
			wantError(t, err, want)
		})
	}
}

// FuzzIsolation has crypto/x509 judge templates that passed validation: no
// certificate of one namespace may be valid for a host of another.
func FuzzIsolation(f *testing.F) {
	for _, c := range isolationCases {
		f.Add(c.first, c.firstPin, c.second, c.secondPin, "db-a")
	}
	f.Fuzz(func(t *testing.T, first, firstPin, second, secondPin, extra string) {
		settings, err := twoProfiles(first, firstPin, second, secondPin)
		if err != nil || (api.Request{Namespace: extra}).Validate() != nil {
			return
		}
		state := secrets.State{Settings: settings}
		namespaces := []string{"a", "b", "aa", "ab", "ba", "svc", extra}
		certs, hosts := map[string]*x509.Certificate{}, map[string][]string{}
		for _, ns := range namespaces {
			certs[ns] = new(x509.Certificate)
			for _, label := range namespaces {
				hosts[ns] = append(hosts[ns], label+"."+ns+".svc", label+"."+ns+".svc.cluster.local", label+"."+ns+".pod.cluster.local")
			}
			for _, p := range settings.Profiles {
				if !p.Allows(ns, nil) {
					continue
				}
				name := state.Leaf(ns, p).DNSNames[0]
				certs[ns].DNSNames = append(certs[ns].DNSNames, name)
				if strings.Contains(p.DNSNames[0], "{namespace}") { // a literal name is shared on purpose
					for _, label := range namespaces {
						hosts[ns] = append(hosts[ns], strings.Replace(name, "*", label, 1))
					}
				}
			}
		}
		for holder, cert := range certs {
			for owner, owned := range hosts {
				for _, host := range owned {
					if holder != owner && cert.VerifyHostname(host) == nil {
						t.Fatalf("%s gets %v, which is valid for %s of %s", holder, cert.DNSNames, host, owner)
					}
				}
			}
		}
	})
}
