package ca_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
)

// contents is all that a certificate says, but for its serial and its key.
func contents(cert *x509.Certificate) []string {
	lines := []string{fmt.Sprintf("v%d %s %x to %x, %s to %s", cert.Version, cert.SignatureAlgorithm, cert.RawIssuer, cert.RawSubject, cert.NotBefore, cert.NotAfter)}
	for _, ext := range cert.Extensions {
		lines = append(lines, fmt.Sprintf("%s %t %x", ext.Id, ext.Critical, ext.Value))
	}
	return lines
}

func TestIssueAndSignCSRGiveTheSameCertificate(t *testing.T) {
	t.Parallel()
	a, now := rotated(newCA(start), ca.Rotate, 1, start), start.Add(12345*time.Millisecond)
	compare := func(leaf ca.Leaf, keyType ca.KeyType) {
		issued, key, err := a.Issue(leaf, keyType, now)
		if err != nil {
			t.Fatal(err)
		}
		signed := must(a.SignCSR(requestFor(key), leaf, now))
		if diff := cmp.Diff(contents(issued), contents(signed)); diff != "" || !bytes.Equal(issued.RawSubjectPublicKeyInfo, signed.RawSubjectPublicKeyInfo) {
			t.Errorf("%+v with %s:\n%s", leaf, keyType, diff)
		}
		if cause := a.Mismatch(signed, leaf, keyType); cause != "" {
			t.Errorf("%+v with %s: %s", leaf, keyType, cause)
		}
	}
	for _, keyType := range keyTypes[:4] { // the larger RSA keys differ only in being slow
		compare(leafOf(mtls.RoleServer), keyType)
	}
	for _, role := range []mtls.Role{mtls.RoleClient, mtls.RolePeer, mtls.RoleOperator} {
		compare(leafOf(role), ca.P256)
	}
	// cfssl guesses a name's type from its spelling.
	for _, names := range [][]string{nil, {"localhost", "10-0-0-1.a.pod", "1.2.3.a", "0x7f000001", "xn--caf-dma.test", "b.test", "b.test"}} {
		compare(ca.Leaf{Identity: mtls.Identity{TrustDomain: "td", Role: mtls.RoleService}, DNSNames: names, Lifetime: 10 * time.Second}, ca.P256)
	}
}

// A tenant can copy all of a certificate but its signature.
func TestMismatchSeesThroughALookAlike(t *testing.T) {
	a, leaf := newCA(start), leafOf(mtls.RoleServer)
	h := issueTo(t, a, mtls.RoleServer, start)
	issuer := &x509.Certificate{RawSubject: a.Signing().Root.RawSubject}
	copied := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, h.chain[0], issuer, h.key.Public(), h.key))))
	if got := a.Mismatch(copied, leaf, ca.P256); got != ca.Untrusted {
		t.Errorf("a copy that the tenant signed: got %q", got)
	}
	leaf.Identity.Profile = "other"
	if got := a.Mismatch(h.chain[0], leaf, ca.P256); got != ca.Damaged {
		t.Errorf("another profile's leaf: got %q", got)
	}
}

func TestLeafDatesAreExact(t *testing.T) {
	a := newCA(start)
	now := start.Add(12345 * time.Millisecond)
	h := issueTo(t, a, mtls.RolePeer, now)
	if leaf, issued := h.chain[0], start.Add(12*time.Second); !leaf.NotBefore.Equal(issued.Add(-5*time.Minute)) || !leaf.NotAfter.Equal(issued.Add(7*day)) {
		t.Errorf("valid from %s to %s", leaf.NotBefore, leaf.NotAfter)
	}
	wantError(t, shakeHands(h, h, start.Add(-2*time.Minute)), "") // a slow clock

	last := issueTo(t, a, mtls.RolePeer, start.Add(89*day)).chain[0]
	if !last.NotAfter.Equal(a.Signing().Root.NotAfter) || a.Mismatch(last, leafOf(mtls.RolePeer), ca.P256) != "" ||
		a.Aged(ca.RenewAt(last), last.NotAfter, last.NotAfter) != "" {
		t.Errorf("a leaf that its root cuts short lasts until %s, or would be reissued for ever", last.NotAfter)
	}
}

func TestRenewalIsSpreadFromAHalfToTwoThirds(t *testing.T) {
	a := newCA(start)
	leaf := issueTo(t, a, mtls.RoleServer, start).chain[0]
	for serial, want := range map[int64]time.Duration{1 << 16: 84 * time.Hour, 1 << 15: 98 * time.Hour, 1<<16 - 1: 112*time.Hour - 2*time.Second} {
		leaf.SerialNumber = big.NewInt(serial)
		if got := ca.RenewAt(leaf).Sub(start).Round(time.Second); got != want {
			t.Errorf("serial %d is due after %s, want %s", serial, got, want)
		}
	}
	due := ca.RenewAt(leaf)
	for now, want := range map[time.Time]ca.Cause{due.Add(-1): "", due: ca.Due, leaf.NotAfter: ca.Due, leaf.NotAfter.Add(1): ca.Expired} {
		if got := a.Aged(due, leaf.NotAfter, now); got != want {
			t.Errorf("at %s: got %q, want %q", now, got, want)
		}
	}
}

// cfssl checks next to nothing, so both ways of signing have to.
func TestBadLeavesAreRefused(t *testing.T) {
	a, request := newCA(start), requestFor(must(ca.P256.Generate()))
	named := func(name string) func(*ca.Leaf) { return func(l *ca.Leaf) { l.DNSNames = []string{name} } }
	for want, spoil := range map[string]func(*ca.Leaf){
		"under the minimum":         func(l *ca.Leaf) { l.Lifetime = -time.Hour },
		"is malformed":              func(l *ca.Leaf) { l.Identity.Namespace = "a/server/b" },
		`/service" is malformed`:    func(l *ca.Leaf) { l.Identity.Role = mtls.RoleService },
		`identity ""`:               func(l *ca.Leaf) { l.Identity = mtls.Identity{} },
		`"10.0.0.1" looks like`:     named("10.0.0.1"),
		`"::1" looks like`:          named("::1"),
		`"spiffe://td/service"`:     named("spiffe://td/service"),
		`label "root@example"`:      named("root@example.test"),
		`label "Upper"`:             named("Upper.test"),
		`label ""`:                  named("a..test"),
		"labels after its wildcard": named("*.test"),
		"over 253 characters":       named(strings.Repeat("a.", 127) + "a"),
	} {
		leaf := leafOf(mtls.RoleServer)
		spoil(&leaf)
		_, _, err := a.Issue(leaf, ca.P256, start)
		wantError(t, err, want)
		_, err = a.SignCSR(request, leaf, start)
		wantError(t, err, want)
	}
	_, _, err := a.Issue(leafOf(mtls.RoleServer), "DSA", start)
	wantError(t, err, `key type "DSA"`)
}

func TestBadRequestsAreRefused(t *testing.T) {
	a, unsigned := newCA(start), requestFor(must(ca.P256.Generate()))
	unsigned[len(unsigned)-1]++
	for want, request := range map[string][]byte{
		"not DER-encoded":      []byte("-----BEGIN CERTIFICATE REQUEST-----"),
		"the limit is 4096":    make([]byte, 4097),
		`"RSA-1024"`:           requestFor(must(rsa.GenerateKey(rand.Reader, 1024))),
		`"P-224"`:              requestFor(must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader))),
		"verification failure": unsigned,
	} {
		_, err := a.SignCSR(request, leafOf(mtls.RoleOperator), start)
		if wantError(t, err, want); !errors.Is(err, ca.ErrBadCSR) {
			t.Errorf("%v does not blame the request", err)
		}
	}
}

// greedyRequest asks for all that a request can.
func greedyRequest(key crypto.Signer) []byte {
	return must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:        pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}},
		DNSNames:       []string{"*.team-b.pod.cluster.local"},
		IPAddresses:    []net.IP{net.IPv6loopback},
		EmailAddresses: []string{"root@example.test"},
		URIs:           []*url.URL{must(url.Parse("spiffe://cluster.local/service"))},
		ExtraExtensions: []pkix.Extension{
			{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Critical: true, Value: must(asn1.Marshal(struct{ IsCA bool }{true}))},
			{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 44363, 44}, Value: asn1.NullBytes}, // delegation, which cfssl treats apart
		},
	}, key))
}

// Of a request, only the public key reaches the certificate.
func FuzzSignCSR(f *testing.F) {
	a, leaf, key := newCA(start), leafOf(mtls.RoleOperator), must(ca.P256.Generate())
	f.Add(requestFor(key))
	f.Add(greedyRequest(key))
	withoutKeyID := func(cert *x509.Certificate) []string {
		return slices.DeleteFunc(contents(cert), func(line string) bool {
			return strings.HasPrefix(line, "2.5.29.14 ")
		})
	}
	must(a.SignCSR(greedyRequest(key), leaf, start))
	want := withoutKeyID(must(a.SignCSR(requestFor(key), leaf, start)))
	f.Fuzz(func(t *testing.T, request []byte) {
		cert, err := a.SignCSR(request, leaf, start)
		if err != nil {
			if !errors.Is(err, ca.ErrBadCSR) {
				t.Errorf("%v does not blame the request", err)
			}
			return
		}
		csr := must(x509.ParseCertificateRequest(request))
		if diff := cmp.Diff(want, withoutKeyID(cert)); diff != "" || csr.CheckSignature() != nil || !bytes.Equal(cert.RawSubjectPublicKeyInfo, csr.RawSubjectPublicKeyInfo) {
			t.Errorf("signed another key, an unsigned request, or other contents:\n%s", diff)
		}
	})
}

// cfssl logs each signature unless it is told not to.
func TestSigningIsSilent(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestLeafDatesAreExact$").CombinedOutput()
	if err != nil || !strings.HasPrefix(string(out), "PASS\n") {
		t.Errorf("%v: %s", err, out)
	}
}
