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
	f.Add("cluster.local", "vault.pod.cluster.local", "*.team.pod.cluster.local", "cluster.local")
	f.Add(".LOCAL", "a.team.pod.cluster.local", "*.team.pod.cluster.local", "cluster.local")
	f.Add("cluster.local", ".team.cluster.local", "*.cluster.local", "cluster.local")
	f.Add("cluster.local", "x", "a.mycluster.local", "cluster.local")
	f.Add("cluster.local", "x", "a.cluster.local", "example.com")
	key, err := ca.P256.Generate()
	if err != nil {
		f.Fatal(err)
	}
	now := time.Now()
	f.Fuzz(func(t *testing.T, permitted, excluded, name, trustDomain string) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "old"}, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(time.Hour),
			IsCA: true, BasicConstraintsValid: true,
			PermittedDNSDomains: []string{permitted}, ExcludedDNSDomains: []string{excluded},
			PermittedURIDomains: []string{permitted}, ExcludedURIDomains: []string{excluded},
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
