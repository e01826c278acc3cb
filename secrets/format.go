package secrets

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strictjson "sigs.k8s.io/json"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/internal/pemfile"
)

// format is the version of state.json. A reader refuses keys that it does not
// know, since it would drop them when it wrote, so a new key needs a new format.
// Every later release must open testdata/format-1.
const format = 1

const (
	stateKey  = "state.json"
	caKeyKey  = "ca.key"
	bundleKey = "ca.crt"
)

// rotationNames are the stored forms of ca.Rotation, by value.
var rotationNames = []string{"", "rotate", "distrust", "distrust-now"}

type stateJSON struct {
	Format        int              `json:"format"`
	Revision      uint64           `json:"revision"`
	Epoch         uint64           `json:"epoch"`
	TrustDomain   string           `json:"trustDomain"`
	ClusterDomain string           `json:"clusterDomain"`
	CALifetime    metav1.Duration  `json:"caLifetime"`
	Profiles      []Profile        `json:"profiles"`
	Requested     string           `json:"requested,omitempty"`
	Distrust      distrustJSON     `json:"distrust,omitzero"`
	Generations   []generationJSON `json:"generations"`
}

type distrustJSON struct {
	Before uint64    `json:"before"`
	At     time.Time `json:"at"`
}

type generationJSON struct {
	Number      uint64          `json:"number"`
	Root        string          `json:"root"`
	Bridge      string          `json:"bridge,omitempty"`
	LongestLeaf metav1.Duration `json:"longestLeaf"`
	Margin      metav1.Duration `json:"margin"`
	StoppedAt   time.Time       `json:"stoppedAt,omitzero"`
	LegacyUntil time.Time       `json:"legacyUntil,omitzero"`
	PathLimited bool            `json:"pathLimited,omitempty"`
}

// Encode returns the State as the CA Secret or as the trust ConfigMap, to be
// stored in the place of old, which may be nil. Equal States give equal bytes.
func (s *State) Encode(kind Kind, old *Object) (*Object, error) {
	stored := stateJSON{
		Format: format, Revision: s.Revision, Epoch: s.Authority.Epoch,
		TrustDomain: s.TrustDomain, ClusterDomain: s.ClusterDomain,
		CALifetime: metav1.Duration{Duration: s.CALifetime}, Profiles: s.Profiles,
		Requested: rotationNames[s.Authority.Requested], Distrust: distrustJSON(s.Authority.Distrust),
	}
	for _, g := range s.Authority.Generations {
		stored.Generations = append(stored.Generations, generationJSON{
			Number: g.Number, Root: encodeCertificate(g.Root), Bridge: encodeCertificate(g.Bridge),
			LongestLeaf: metav1.Duration{Duration: g.LongestLeaf}, Margin: metav1.Duration{Duration: g.Margin},
			StoppedAt: g.StoppedAt.UTC(), LegacyUntil: g.LegacyUntil.UTC(), PathLimited: g.PathLimited,
		})
	}
	text, err := json.MarshalIndent(stored, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", stateKey, err)
	}
	data := map[string][]byte{stateKey: append(text, '\n')}
	if kind == KindConfigMap {
		data[bundleKey] = s.Bundle()
		return s.Installation.Object(s.Installation.TrustConfigMap(), data, old), nil
	}
	if s.Authority.Key == nil {
		return nil, errors.New("a public copy of the state cannot be stored as the CA Secret")
	}
	if data[caKeyKey], err = pemfile.EncodeKey(s.Authority.Key); err != nil {
		return nil, fmt.Errorf("encode %s: %w", caKeyKey, err)
	}
	obj := s.Installation.Object(s.Installation.CASecret(), data, old)
	if old != nil {
		obj.Type = old.Type // whatever a restore made it: the type cannot change
	}
	return obj, nil
}

func (i Installation) decode(obj *Object) (*State, error) {
	stored, err := decodeJSON(obj.Data[stateKey])
	if err != nil {
		return nil, err
	}
	requested := slices.Index(rotationNames, stored.Requested)
	if requested < 0 {
		return nil, fmt.Errorf("%s: unknown request %.40q", stateKey, stored.Requested)
	}
	s := &State{
		Installation: i, Revision: stored.Revision, TrustDomain: stored.TrustDomain,
		Settings:  Settings{ClusterDomain: stored.ClusterDomain, CALifetime: stored.CALifetime.Duration, Profiles: stored.Profiles},
		Authority: ca.Authority{Name: i.Name, Epoch: stored.Epoch, Requested: ca.Rotation(requested), Distrust: ca.Distrust(stored.Distrust)},
	}
	for _, g := range stored.Generations {
		root, rootErr := decodeCertificate(g.Root)
		bridge, bridgeErr := decodeCertificate(g.Bridge)
		if err := errors.Join(rootErr, bridgeErr); err != nil {
			return nil, fmt.Errorf("generation %d: %w", g.Number, err)
		}
		s.Authority.Generations = append(s.Authority.Generations, ca.Generation{
			Number: g.Number, Root: root, Bridge: bridge, LongestLeaf: g.LongestLeaf.Duration, Margin: g.Margin.Duration,
			StoppedAt: g.StoppedAt, LegacyUntil: g.LegacyUntil, PathLimited: g.PathLimited,
		})
	}
	if obj.Kind == KindSecret {
		if s.Authority.Key, err = pemfile.PrivateKey(obj.Data[caKeyKey]); err != nil {
			return nil, fmt.Errorf("%s: %w", caKeyKey, err)
		}
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	return s, nil
}

func decodeJSON(text []byte) (stateJSON, error) {
	if len(text) == 0 {
		return stateJSON{}, fmt.Errorf("it has no %s", stateKey)
	}
	text = pemfile.Text(text)
	var header struct {
		Format int `json:"format"`
	}
	switch err := json.Unmarshal(text, &header); {
	case err != nil:
		return stateJSON{}, fmt.Errorf("%s: %w", stateKey, err)
	case header.Format > format:
		return stateJSON{}, fmt.Errorf("it is in format %d, and this rotorca reads up to %d: upgrade rotorca", header.Format, format)
	case header.Format < 1:
		return stateJSON{}, fmt.Errorf("%s has no format version", stateKey)
	}
	var stored stateJSON
	unknown, err := strictjson.UnmarshalStrict(text, &stored)
	if err = errors.Join(append(unknown, err)...); err != nil {
		return stateJSON{}, fmt.Errorf("%s: %w", stateKey, err)
	}
	return stored, nil
}

func encodeCertificate(cert *x509.Certificate) string {
	if cert == nil {
		return ""
	}
	return string(pemfile.EncodeCertificates(cert))
}

// decodeCertificate undoes encodeCertificate, so no text is no certificate.
func decodeCertificate(text string) (*x509.Certificate, error) {
	if text == "" {
		return nil, nil
	}
	certs, err := pemfile.Certificates([]byte(text))
	if err != nil {
		return nil, err
	}
	if len(certs) != 1 {
		return nil, fmt.Errorf("%d certificates stand where one belongs", len(certs))
	}
	return certs[0], nil
}
