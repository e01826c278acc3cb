package secrets

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/mtls"
)

// A Finding is what a tenant's Secret amounts to under one [State]. It comes
// from the certificates alone, since a tenant can forge any annotation.
type Finding struct {
	// Cause is why the Secret must be reissued whatever its age, or "".
	// [ca.Authority.Aged] judges the age.
	Cause ca.Cause
	// RenewAt and NotAfter are the leaf's, or zero if there is none.
	RenewAt, NotAfter time.Time
	// Revision is a hash of the certificates, and a valid label value.
	Revision string
}

// Leaf returns what the profile's certificate says in a namespace.
func (s *State) Leaf(namespace string, p Profile) ca.Leaf {
	names := make([]string, len(p.DNSNames))
	for i, template := range p.DNSNames {
		names[i] = expand(template, namespace, s.ClusterDomain)
	}
	return ca.Leaf{
		Identity: mtls.Identity{TrustDomain: s.TrustDomain, Namespace: namespace, Role: p.Role, Profile: p.Name},
		DNSNames: names,
		Lifetime: p.Lifetime,
	}
}

// Mint returns a Secret with a new key and leaf, to be stored in the place of
// old, which may be nil. Of old's data only a keystore password is kept.
func (s *State) Mint(namespace string, p Profile, old *Object, now time.Time) (*Object, Finding, error) {
	leaf := s.Leaf(namespace, p)
	for _, name := range leaf.DNSNames {
		if err := ca.ValidateDNSName(name); err != nil {
			return nil, Finding{}, fmt.Errorf("%w: namespace %q does not fit profile %q: %w", api.ErrInvalidRequest, namespace, p.Name, err)
		}
	}
	cert, key, err := s.Authority.Issue(leaf, p.KeyType, now)
	if err != nil {
		return nil, Finding{}, fmt.Errorf("%w: %w", api.ErrCAUnusable, err)
	}
	data, err := s.files(p, cert, key, old)
	if err != nil {
		return nil, Finding{}, fmt.Errorf("%w: encode the Secret: %w", api.ErrUnavailable, err)
	}
	obj := s.Installation.Object(s.Installation.Secret(namespace, p.Name), data, old)
	obj.Type = corev1.SecretTypeTLS
	return obj, found("", obj, cert), nil
}

// Examine compares a tenant's Secret with what Mint would make.
func (s *State) Examine(obj *Object, p Profile) Finding {
	block, _ := pem.Decode(obj.Data[corev1.TLSCertKey])
	if block == nil {
		return Finding{Cause: ca.Damaged, Revision: obj.Revision()}
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return Finding{Cause: ca.Damaged, Revision: obj.Revision()}
	}
	if cause := s.Authority.Mismatch(cert, s.Leaf(obj.Namespace, p), p.KeyType); cause != "" {
		return found(cause, obj, cert)
	}
	key, err := pemfile.PrivateKey(obj.Data[corev1.TLSPrivateKeyKey])
	if err != nil || !pemfile.KeyMatches(cert, key) {
		return found(ca.Damaged, obj, cert)
	}
	want, err := s.files(p, cert, key, obj)
	switch {
	case err != nil, obj.Type != corev1.SecretTypeTLS, obj.Immutable, obj.Labels[managedByLabel] != managedByValue:
		return found(ca.Damaged, obj, cert)
	case !bytes.Equal(obj.Data[bundleKey], want[bundleKey]):
		return found(ca.TrustChanged, obj, cert)
	case (obj.Data[keystoreKey] != nil) != p.PKCS12:
		return found(ca.ProfileChanged, obj, cert)
	case !obj.SameData(want):
		return found(ca.Damaged, obj, cert)
	}
	return found("", obj, cert)
}

func found(cause ca.Cause, obj *Object, cert *x509.Certificate) Finding {
	return Finding{Cause: cause, RenewAt: ca.RenewAt(cert), NotAfter: cert.NotAfter, Revision: obj.Revision()}
}

// Revision returns a hash of a tenant Secret's chain and bundle. Every reissue
// changes it, and it says nothing of the key.
func (o *Object) Revision() string {
	hash := sha256.New()
	hash.Write(o.Data[corev1.TLSCertKey])
	hash.Write(o.Data[bundleKey])
	return hex.EncodeToString(hash.Sum(nil)[:10])
}

// files returns a Secret's data. The same inputs give the same bytes, so that
// Examine needs only to compare.
func (s *State) files(p Profile, cert *x509.Certificate, key crypto.Signer, old *Object) (map[string][]byte, error) {
	keyPEM, err := pemfile.EncodeKey(key)
	if err != nil {
		return nil, err
	}
	chain := append([]*x509.Certificate{cert}, s.Authority.Bridges()...)
	data := map[string][]byte{
		corev1.TLSCertKey:       pemfile.EncodeCertificates(chain...),
		corev1.TLSPrivateKeyKey: keyPEM,
		bundleKey:               s.Bundle(),
	}
	if p.PKCS12 {
		err = addKeystores(data, key, chain, s.Authority.Roots(), keystorePassword(old))
	}
	return data, err
}
