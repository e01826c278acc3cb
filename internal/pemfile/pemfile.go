// Package pemfile reads and writes certificates and private keys in PEM.
//
// The readers take files as people save them: with a byte order mark, in
// UTF-16, with any line ends, indented, or with text around the blocks. A
// truncated or corrupt block is an error, and no error quotes a block's content.
package pemfile

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

// MaxSize is the most bytes that a reader accepts: all that a Secret can hold.
const MaxSize = 1 << 20

// ErrEncrypted reports a private key that is protected by a passphrase.
var ErrEncrypted = errors.New("the private key is encrypted; decrypt it first, for example with `openssl pkey`")

const (
	certificateLabel = "CERTIFICATE"
	keyLabel         = "PRIVATE KEY"
)

// Certificates returns the certificates in data, in order, and at least one.
// It passes over blocks of other kinds, such as keys.
func Certificates(data []byte) ([]*x509.Certificate, error) {
	all, err := blocks(data)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for i, b := range all {
		if b.label != certificateLabel {
			if strings.HasSuffix(b.label, certificateLabel) {
				return nil, fmt.Errorf("PEM block %d is a %s; convert it with `openssl x509`", i+1, b.label)
			}
			continue
		}
		cert, err := x509.ParseCertificate(b.der)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d is not a valid certificate: %w", i+1, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, missing(certificateLabel, all)
	}
	return certs, nil
}

// PrivateKey returns the one private key in data, which may be in PKCS#1,
// SEC 1 or PKCS#8. It passes over blocks of other kinds, such as EC PARAMETERS
// and certificates. For an encrypted key it returns [ErrEncrypted].
func PrivateKey(data []byte) (crypto.Signer, error) {
	all, err := blocks(data)
	if err != nil {
		return nil, err
	}
	var key crypto.Signer
	for i, b := range all {
		switch {
		case !strings.HasSuffix(b.label, keyLabel):
			continue
		case b.encrypted || b.label == "ENCRYPTED "+keyLabel:
			return nil, ErrEncrypted
		case key != nil:
			return nil, errors.New("PEM data holds more than one private key")
		}
		if key = parseKey(b.der); key == nil {
			return nil, fmt.Errorf("PEM block %d (%s) is not an RSA, ECDSA or Ed25519 key in PKCS#1, SEC 1 or PKCS#8", i+1, b.label)
		}
	}
	if key == nil {
		return nil, missing(keyLabel, all)
	}
	return key, nil
}

// parseKey goes by content, since tools mislabel keys. It drops the parsers'
// errors, which can quote their input.
func parseKey(der []byte) crypto.Signer {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		signer, _ := key.(crypto.Signer) // an X25519 key is not one
		return signer
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key
	}
	return nil
}

func missing(label string, found []block) error {
	if len(found) == 0 {
		return fmt.Errorf("no %s block found: the data is not PEM", label)
	}
	return fmt.Errorf("no %s block found: the first PEM block is labelled %s", label, found[0].label)
}

// EncodeCertificates returns certs as PEM, in order.
func EncodeCertificates(certs ...*x509.Certificate) []byte {
	var data []byte
	for _, cert := range certs {
		data = append(data, pem.EncodeToMemory(&pem.Block{Type: certificateLabel, Bytes: cert.Raw})...)
	}
	return data
}

// EncodeKey returns key as PKCS#8 in PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode private key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: keyLabel, Bytes: der}), nil
}

// KeyMatches reports whether cert certifies the public half of key.
func KeyMatches(cert *x509.Certificate, key crypto.Signer) bool {
	if cert == nil || key == nil {
		return false
	}
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(cert.PublicKey)
}
