package secrets_test

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/secrets"
)

const samples = "testdata/format-1"

func readSample(tb testing.TB, name string) *secrets.Object {
	tb.Helper()
	text := must(os.ReadFile(filepath.Join(samples, name)))
	if strings.Contains(name, "secret") {
		var secret corev1.Secret
		check(tb, yaml.UnmarshalStrict(text, &secret))
		return &secrets.Object{Kind: secrets.KindSecret, ObjectMeta: secret.ObjectMeta, Type: secret.Type, Data: secret.Data}
	}
	var configMap corev1.ConfigMap
	check(tb, yaml.UnmarshalStrict(text, &configMap))
	obj := &secrets.Object{Kind: secrets.KindConfigMap, ObjectMeta: configMap.ObjectMeta, Data: map[string][]byte{}}
	for key, value := range configMap.Data {
		obj.Data[key] = []byte(value)
	}
	return obj
}

func wantSame(t *testing.T, got, want *secrets.Object) {
	t.Helper()
	if got.Ref() != want.Ref() || got.Type != want.Type || !maps.Equal(got.Labels, want.Labels) || !maps.Equal(got.Annotations, want.Annotations) {
		t.Errorf("got %s of type %q with %v and %v", got.Ref(), got.Type, got.Labels, got.Annotations)
	}
	if !got.SameData(want.Data) {
		t.Errorf("%s has other bytes; its state.json is\n%s", got.Ref(), got.Data["state.json"])
	}
}

func TestFormat1OpensWhole(t *testing.T) {
	state := must(decode(readSample(t, "ca-secret.yaml")))
	check(t, state.Authority.Validate(state.TrustDomain, start.Add(3*day)))

	got := *state
	got.Authority.Key, got.Authority.Generations = nil, nil
	for _, g := range state.Authority.Generations { // Validate has checked the certificates
		g.Root, g.Bridge = nil, nil
		got.Authority.Generations = append(got.Authority.Generations, g)
	}
	const margin = 10 * time.Minute
	stopped := func(days int) time.Time { return start.AddDate(0, 0, days).Add(time.Second) }
	want := secrets.State{
		Installation: installation, Revision: 4, TrustDomain: "example.org",
		Settings: secrets.Settings{ClusterDomain: "cluster.local", CALifetime: 90 * day, Profiles: []secrets.Profile{
			{Name: "runner", DNSNames: []string{"*.{namespace}.pod.{domain}"}, Role: mtls.RoleServer, Lifetime: 7 * day, KeyType: ca.P256},
			{
				Name: "java", DNSNames: []string{"cache.{namespace}.svc"}, Role: mtls.RolePeer, Lifetime: 36 * time.Hour, KeyType: ca.RSA2048,
				PKCS12: true, Eager: true, Namespaces: []string{"team-a"},
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "gold"}},
			},
			{Name: "caller", DNSNames: []string{}, Role: mtls.RoleClient, Lifetime: time.Hour, KeyType: ca.Ed25519, Namespaces: []string{"team-b"}},
		}},
		Authority: ca.Authority{
			Name: "rotorca", Epoch: 1, Requested: ca.Rotate, Distrust: ca.Distrust{Before: 3, At: stopped(3).Add(3 * time.Minute)},
			Generations: []ca.Generation{
				{Number: 1, LongestLeaf: 7 * day, Margin: margin, StoppedAt: stopped(2), LegacyUntil: start.Add(day), PathLimited: true},
				{Number: 2, LongestLeaf: 7 * day, Margin: margin, StoppedAt: stopped(3)},
				{Number: 3, LongestLeaf: 7 * day, Margin: margin},
			},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestFormat1EncodesToTheSameBytes(t *testing.T) {
	secret, mirror := readSample(t, "ca-secret.yaml"), readSample(t, "trust-configmap.yaml")
	state := must(decode(secret))
	wantSame(t, must(state.Encode(secrets.KindSecret, nil)), secret)
	wantSame(t, must(state.Encode(secrets.KindConfigMap, nil)), mirror)
	wantSame(t, must(must(decode(mirror)).Encode(secrets.KindConfigMap, nil)), mirror)

	// Examine compares bytes, so an upgrade that failed here would reissue every Secret.
	got := state.Examine(readSample(t, "tenant-secret.yaml"), must(state.Profile("java")))
	if got.Cause != "" || got.Revision != "02db672cb197d238c13d" || got.RenewAt.Format(time.RFC3339) != "2026-01-04T21:48:15Z" {
		t.Errorf("the tenant's Secret: %+v", got)
	}
}

func TestFormat1Directory(t *testing.T) {
	store, root := newDir(t)
	for _, file := range must(txtar.ParseFile(filepath.Join(samples, "directory.txtar"))).Files {
		name, target, isLink := strings.Cut(file.Name, " -> ")
		path := filepath.Join(root, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if isLink {
			check(t, os.Symlink(target, path))
		} else {
			check(t, os.WriteFile(path, file.Data, 0o600))
		}
	}
	state, secret, err := installation.Read(t.Context(), store, installation.CASecret())
	check(t, err)
	mirror, tenant := must(store.Get(t.Context(), installation.TrustConfigMap())), must(store.Get(t.Context(), installation.Secret("team-a", "runner")))
	wantSame(t, secret, readSample(t, "ca-secret.yaml"))
	wantSame(t, mirror, readSample(t, "trust-configmap.yaml"))
	if cause := state.Examine(tenant, must(state.Profile("runner"))).Cause; cause != "" || !installation.Owns(tenant) {
		t.Errorf("the tenant's Secret: %q, %v", cause, tenant.Annotations)
	}

	version := regexp.MustCompile(`"version":"\d+"|\n`) // and the line end that txtar adds
	for _, obj := range []*secrets.Object{secret, mirror, tenant} {
		meta := func() string {
			return version.ReplaceAllString(string(must(os.ReadFile(filepath.Join(root, obj.Namespace, obj.Name, ".meta.json")))), "")
		}
		before := meta()
		must(store.Put(t.Context(), obj))
		wantSame(t, must(store.Get(t.Context(), obj.Ref())), obj)
		if after := meta(); after != before {
			t.Errorf("%s was written again as %s", before, after)
		}
	}
}
