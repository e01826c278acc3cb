package mtls_test

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/internal/testpki"
	"github.com/rotorca/rotorca/mtls"
)

func keyOf(c *mtls.Credential) crypto.Signer {
	key, _ := c.TLSCertificate().PrivateKey.(crypto.Signer)
	return key
}

// rebuild returns a credential with c's key.
func rebuild(tb testing.TB, c *mtls.Credential, chain, roots []*x509.Certificate) *mtls.Credential {
	tb.Helper()
	c, err := mtls.NewCredential(chain, keyOf(c), roots)
	must(tb, err)
	return c
}

func encode(tb testing.TB, c *mtls.Credential) (cert, key, roots []byte) {
	tb.Helper()
	key, err := pemfile.EncodeKey(keyOf(c))
	must(tb, err)
	return pemfile.EncodeCertificates(c.Chain()...), key, pemfile.EncodeCertificates(c.Roots()...)
}

func TestParseCredential(t *testing.T) {
	ca := testpki.NewCA().Rotate()
	cert, key, roots := encode(t, issueFor(t, ca, runnerA, -time.Minute))
	c, err := mtls.ParseCredential(cert, key, roots)
	must(t, err) // although it has expired
	if c.Identity() != runnerA || len(c.Chain()) != 2 || len(c.Roots()) != 2 || c.TLSCertificate().Leaf != c.Leaf() {
		t.Errorf("got %v with %d certificates and %d roots", c, len(c.Chain()), len(c.Roots()))
	}
	if text := fmt.Sprintf("%+v", c); !strings.HasPrefix(text, runnerA.String()+", valid until") {
		t.Errorf("printed as %s", text)
	}

	_, otherKey, _ := encode(t, issue(t, ca, runnerA))
	for want, files := range map[string][3][]byte{
		"tls.crt: PEM data is empty":    {nil, key, roots},
		"tls.key: no PRIVATE KEY block": {cert, cert, roots},
		"ca.crt: PEM block 2":           {cert, key, roots[:len(roots)-50]},
		"key does not belong":           {cert, otherKey, roots},
	} {
		_, err := mtls.ParseCredential(files[0], files[1], files[2])
		wantError(t, err, want)
	}
}

func TestNewCredentialNamesWhatIsWrong(t *testing.T) {
	ca := testpki.NewCA()
	chain, key := ca.Issue(testpki.Leaf{URI: "https://example.com"})
	_, err := mtls.NewCredential(nil, key, ca.Roots)
	wantError(t, err, "lacks a certificate")
	_, err = mtls.NewCredential(chain, nil, ca.Roots)
	wantError(t, err, "lacks a private key")
	_, err = mtls.NewCredential(chain, key, nil)
	wantError(t, err, "lacks a root")
	_, err = mtls.NewCredential(chain, key, ca.Roots)
	wantError(t, err, `identity "https://example.com"`)
}
