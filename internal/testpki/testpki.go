// Package testpki makes certificates for tests of TLS, with crypto/x509 alone.
// It panics on failure, so that examples can use it too.
package testpki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"time"
)

const backdate = 5 * time.Minute

// A CA is one generation of a certificate authority.
type CA struct {
	// Roots holds every generation that is still trusted, oldest first.
	Roots []*x509.Certificate

	key     crypto.Signer
	root    *x509.Certificate
	bridges []*x509.Certificate
}

// NewCA returns a first generation.
func NewCA() *CA {
	ca := &CA{key: newKey()}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: rand.Text()},
		NotBefore:             time.Now().Add(-backdate),
		NotAfter:              time.Now().Add(90 * 24 * time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	ca.root = template
	ca.root = ca.sign(template, ca.key)
	ca.Roots = []*x509.Certificate{ca.root}
	return ca
}

// Rotate returns the next generation, bridged to this one.
func (ca *CA) Rotate() *CA {
	next := NewCA()
	next.bridges = append([]*x509.Certificate{ca.sign(next.root, next.key)}, ca.bridges...)
	next.Roots = append(append([]*x509.Certificate{}, ca.Roots...), next.root)
	return next
}

// Distrust returns this generation with all earlier ones dropped.
func (ca *CA) Distrust() *CA {
	return &CA{Roots: []*x509.Certificate{ca.root}, key: ca.key, root: ca.root}
}

// A Leaf describes a certificate to issue. Any field may be empty.
type Leaf struct {
	URI      string
	DNSName  string
	Usages   []x509.ExtKeyUsage
	Lifetime time.Duration // zero means an hour
}

// Issue returns a new leaf followed by the bridges, and its key.
func (ca *CA) Issue(leaf Leaf) ([]*x509.Certificate, crypto.Signer) {
	if leaf.Lifetime == 0 {
		leaf.Lifetime = time.Hour
	}
	template := &x509.Certificate{
		NotBefore:   time.Now().Add(-backdate),
		NotAfter:    time.Now().Add(leaf.Lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: leaf.Usages,
	}
	if leaf.URI != "" {
		template.URIs = []*url.URL{must(url.Parse(leaf.URI))}
	}
	if leaf.DNSName != "" {
		template.DNSNames = []string{leaf.DNSName}
	}
	key := newKey()
	return append([]*x509.Certificate{ca.sign(template, key)}, ca.bridges...), key
}

func (ca *CA) sign(template *x509.Certificate, subject crypto.Signer) *x509.Certificate {
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, ca.root, subject.Public(), ca.key))))
}

func newKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
