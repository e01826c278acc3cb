package ca_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
)

// Whatever an adopted root's name constraints are, a leaf that is issued verifies.
// test/adopt has the real roots, and the other verifiers.
func FuzzAdoptedNameConstraints(f *testing.F) {
	for _, constraint := range []string{"", "a", ".a", "b.a", ".B.a", "c.b.a", ".c.b.a", "d.c.b.a"} {
		for _, name := range []string{"a", "b.a", "xb.a", "c.b.a", "*.b.a", "d.c.b.a", "*.c.b.a"} {
			for kind := range uint8(4) {
				f.Add(kind, constraint, name)
			}
		}
	}
	key, err := ca.P256.Generate()
	if err != nil {
		f.Fatal(err)
	}
	now := time.Now()
	f.Fuzz(func(t *testing.T, kind uint8, constraint, name string) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "old"}, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(time.Hour),
			IsCA: true, BasicConstraintsValid: true,
		}
		// One constraint at a time, or nearly every input would be refused by some other.
		trustDomain, only := "example.com", []string{constraint}
		switch kind % 4 {
		case 0:
			template.PermittedDNSDomains = only
		case 1:
			template.ExcludedDNSDomains = only
		case 2:
			template.PermittedURIDomains, trustDomain = only, name
		case 3:
			template.ExcludedURIDomains, trustDomain = only, name
		}
		der, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return // not a constraint
		}
		policy := ca.Policy{Lifetime: time.Hour, ShortestLeaf: time.Minute, LongestLeaf: time.Minute}
		authority, err := ca.Adopt("test", ca.Legacy{Root: root, Key: key}, policy, now)
		if err != nil {
			t.Fatal(err)
		}
		leaf := ca.Leaf{Identity: mtls.Identity{TrustDomain: trustDomain, Role: mtls.RoleService}, DNSNames: []string{name}, Lifetime: time.Minute}
		cert, _, err := authority.Issue(leaf, ca.P256, now)
		if err != nil || ca.ValidateDNSName(trustDomain) != nil {
			return
		}
		roots := x509.NewCertPool()
		roots.AddCert(root)
		if _, err := cert.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now}); err != nil {
			t.Errorf("issued a leaf that does not verify: %v", err)
		}
	})
}
