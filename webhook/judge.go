package webhook

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
)

// current reports whether the target needs no write. It goes by certificates and
// not by bytes, since an adopted CA's former owner may still be running, and
// would put back its own spelling. An adopted root that has a path length limit
// is another certificate, and must go before it can refuse the first bridge.
func (s *snapshot) current(state *secrets.State) bool {
	roots := state.Authority.Roots()
	return s.exists && !slices.ContainsFunc(s.slots, func(slot slot) bool {
		return !slices.EqualFunc(parseBundle(slot.bundle), roots, (*x509.Certificate).Equal)
	})
}

// verifies reports whether the API server, with the target's caBundles, would
// accept what the Authority issues now. Any trusted generation's root will do,
// since the bridges lead down from it.
func (s *snapshot) verifies(authority ca.Authority, now time.Time) bool {
	anchors := func(root *x509.Certificate) bool {
		i := generationOf(root, authority)
		bridges := len(authority.Generations) - 1 - i
		return i >= 0 && now.Before(root.NotAfter) && bridges <= len(authority.Bridges()) &&
			(root.MaxPathLen < 0 || root.MaxPathLen >= bridges)
	}
	return s.exists && !slices.ContainsFunc(s.slots, func(slot slot) bool {
		return !slices.ContainsFunc(parseBundle(slot.bundle), anchors)
	})
}

// rival returns the field manager of another installation that holds the target,
// or "". It holds it for as long as an unexpired root of its own is there.
func (s *snapshot) rival(state *secrets.State, now time.Time) string {
	own := fieldManager(state.Installation)
	i := slices.IndexFunc(s.managers, func(manager string) bool { return manager != own })
	if i < 0 {
		return ""
	}
	for _, slot := range s.slots {
		for _, root := range parseBundle(slot.bundle) {
			if now.Before(root.NotAfter) && generationOf(root, state.Authority) < 0 {
				return s.managers[i]
			}
		}
	}
	return ""
}

// generationOf returns the index of the generation that root stands for, or -1.
func generationOf(root *x509.Certificate, authority ca.Authority) int {
	return slices.IndexFunc(authority.Generations, func(g ca.Generation) bool { return sameAuthority(root, g.Root) })
}

func sameAuthority(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubject, b.RawSubject) && bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// parseBundle reads a bundle just as the API server does, passing over whatever
// does not parse. Package pemfile would accept files that the API server refuses.
func parseBundle(bundle []byte) (roots []*x509.Certificate) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			continue
		}
		if root, err := x509.ParseCertificate(block.Bytes); err == nil {
			roots = append(roots, root)
		}
	}
	return roots
}
