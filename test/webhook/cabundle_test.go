package webhook_test

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/yaml"

	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/webhook"
)

// unused is the address of webhooks that are never called.
const unused = "127.0.0.1:9"

func (s *site) injecting(t *testing.T, name string) webhook.Config {
	t.Helper()
	return webhook.Config{CABundles: []webhook.Target{s.target(t, webhook.ValidatingWebhookConfiguration, name)}}
}

// overwrite sets the first webhook's caBundle, as another tool would.
func (s *site) overwrite(t *testing.T, name string, bundle []byte) {
	t.Helper()
	config := s.getValidating(t, name)
	before := config.DeepCopy()
	config.Webhooks[0].ClientConfig.CABundle = bundle
	cluster.Must(t, s.Client.Patch(t.Context(), config, client.StrategicMergeFrom(before)))
}

func TestOnlyTheCABundleIsPatched(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	want := validating(s.Name, unused, "second")
	s.Create(t, want)
	r := s.start(t, s.injecting(t, s.Name))

	got := s.getValidating(t, s.Name)
	ours := got.ManagedFields[0]
	for _, entry := range got.ManagedFields {
		if entry.Manager == "rotorca:"+s.String() {
			ours = entry
		}
	}
	fields, err := ours.FieldsV1.MarshalJSON()
	cluster.Must(t, err)
	const hook = `"k:{\"name\":\"%s.example.com\"}":{"f:clientConfig":{"f:caBundle":{}}}`
	if want := `{"f:webhooks":{` + fmt.Sprintf(hook+","+hook, "first", "second") + `}}`; string(fields) != want {
		t.Errorf("the field manager %s owns %s, want %s", ours.Manager, fields, want)
	}
	for i := range want.Webhooks {
		want.Webhooks[i].ClientConfig.CABundle = s.state(t).Bundle()
	}
	want.TypeMeta, want.ManagedFields, want.ResourceVersion, want.Generation = got.TypeMeta, got.ManagedFields, got.ResourceVersion, 2
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	r.Stop()
	next := s.start(t, s.injecting(t, s.Name))
	if n := next.Tap.Count(patchOfBundle); n != 0 {
		t.Errorf("a restart made %d patches", n)
	}
}

func TestReappliedManifestsCauseNoDriftAndNoLoop(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"--server-side=false", "--server-side=true"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			kubeconfig, cache := cluster.Kubeconfig(t, s.Config()), t.TempDir()
			kubectl := func(verb string, webhooks ...string) {
				t.Helper()
				manifest, err := yaml.Marshal(validating(s.Name, unused, webhooks...))
				cluster.Must(t, err)
				cmd := exec.Command(cluster.Tool(t, "kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", cache, verb, mode, "-f", "-")
				if verb == "apply" {
					cmd.Args = append(cmd.Args, "--validate=false") // which spares a look at the OpenAPI schema
				}
				cmd.Stdin = bytes.NewReader(manifest)
				if output, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("kubectl %s: %v\n%s", verb, err, output)
				}
			}
			kubectl("apply")
			r := s.start(t, s.injecting(t, s.Name))
			current := s.holds(t, s.Name, s.state(t).Bundle())

			r.Tap.Reset()
			for range 3 {
				kubectl("apply")
				cluster.Must(t, current())
			}
			kubectl("diff") // which fails if there is any
			if n := r.Tap.Count(patchOfBundle); n != 0 {
				t.Errorf("applying the same manifest caused %d patches", n)
			}

			kubectl("apply", "added")
			cluster.Eventually(t, current)
			kubectl("apply")
			if n := len(s.getValidating(t, s.Name).Webhooks); n != 1 {
				t.Errorf("%d webhooks are left after one of two was removed", n)
			}

			cluster.Must(t, s.Client.Delete(t.Context(), validating(s.Name, unused)))
			r.awaitMetric(t, 0, "rotorca_injection_current")
			cluster.Must(t, r.ready())
			kubectl("apply")
			cluster.Eventually(t, current)
			r.awaitMetric(t, 1, "rotorca_injection_current")
			writesNothing(t, validatingResource, r)
		})
	}
}

func TestOptionalTargetDoesNotHoldUpReadiness(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	config := s.injecting(t, s.Name)
	config.CABundles[0].Optional = true
	config.CABundles = append(config.CABundles, webhook.Target{Kind: webhook.APIService, Name: "v1.no-right.example.com", Optional: true})
	s.start(t, config)
	s.awaitEvent(t, "CABundleFailed", "forbidden")
	s.Create(t, validating(s.Name, unused))
	cluster.Eventually(t, s.holds(t, s.Name, s.state(t).Bundle()))
}

func TestClashIsReportedNotFought(t *testing.T) {
	t.Parallel()
	first, second := newSite(t), newSite(t)
	name := first.Name
	first.Create(t, validating(name, unused))
	holder := first.start(t, first.injecting(t, name))
	rival := second.newReplica(t, second.injecting(t, name))
	rival.Run(t)

	second.awaitEvent(t, "CABundleClash", first.String())
	cluster.Eventually(t, func() error { return says(rival.ready(), "belongs to installation "+first.String()) })
	rival.awaitMetric(t, 0, "rotorca_injection_current")

	// The holder carries on, through a new webhook and a distrust.
	added := `[{"op":"copy","from":"/webhooks/0","path":"/webhooks/-"},{"op":"replace","path":"/webhooks/1/name","value":"b.example.com"},` +
		`{"op":"remove","path":"/webhooks/1/clientConfig/caBundle"}]`
	cluster.Must(t, first.Client.Patch(t.Context(), validating(name, unused), client.RawPatch(types.JSONPatchType, []byte(added))))
	cluster.Eventually(t, first.holds(t, name, first.rotate(t, ca.RotateAndDistrustNow).Bundle()))
	second.rotate(t, ca.Rotate)
	writesNothing(t, validatingResource, holder)
	if n := rival.Tap.Count(patchOfBundle); n != 0 {
		t.Errorf("the second installation made %d patches", n)
	}

	// It hands over the way that the Event says.
	holder.Stop()
	removed := `[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"},{"op":"remove","path":"/webhooks/1/clientConfig/caBundle"}]`
	cluster.Must(t, first.Client.Patch(t.Context(), validating(name, unused), client.RawPatch(types.JSONPatchType, []byte(removed))))
	cluster.Eventually(t, second.holds(t, name, second.state(t).Bundle()))
	cluster.Eventually(t, rival.ready)
}

func TestTwoRotatorsShareAManager(t *testing.T) {
	t.Parallel()
	sites := []*site{newSite(t), newSite(t)}
	mgr := cluster.NewManager(t, sites[0].Config())
	var injectors []*webhook.Injector
	for _, s := range sites {
		s.Create(t, validating(s.Name, unused))
		rot, err := rotator.AddToManager(mgr, rotator.Config{Name: s.Name, Namespace: s.home()})
		cluster.Must(t, err)
		config := s.injecting(t, s.Name)
		config.Certificates = []*webhook.Certificate{webhook.NewCertificate("content", "localhost")}
		config.TrustNamespaces, config.FastDelivery, config.Restarts = []string{s.tenant(t)}, true, true
		injector, err := webhook.AddToManager(mgr, rot, config)
		cluster.Must(t, err)
		injector.Pods()
		injectors = append(injectors, injector)
	}
	mgr.Run(t)

	for i, s := range sites {
		cluster.Eventually(t, func() error { return injectors[i].Check(nil) })
		cluster.Must(t, s.holds(t, s.Name, s.state(t).Bundle())())
		metric := func(name string) float64 {
			return cluster.Metric(t, ctrlmetrics.Registry, name, "installation="+s.String())
		}
		cluster.Eventually(t, func() error {
			return errors.Join(
				expect(metric("rotorca_injection_current") == 2, "the caBundle and the copies are not both current"),
				expect(metric("rotorca_pod_injections_total") == 0, "no counter of pods"),
				expect(metric("rotorca_serving_certificate_expiration_timestamp_seconds") > 0, "no expiry"))
		})
	}
	if log := mgr.Log.String(); strings.Contains(log, "Cannot register") {
		t.Error("metrics collided")
	}
}

func TestStaleReplicaNeverPutsBackADistrustedBundle(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create(t, validating(s.Name, unused))
	leader := s.start(t, s.injecting(t, s.Name), s.elect())
	cluster.Receive(t, leader.Manager.Elected())
	stale := s.start(t, s.injecting(t, s.Name), s.elect())
	for _, resource := range []string{"secrets", "configmaps"} {
		stale.Tap.LagWatches(cluster.Request{Resource: resource}, time.Hour)
	}
	old := s.state(t).Bundle()

	current := s.holds(t, s.Name, s.rotate(t, ca.RotateAndDistrustNow).Bundle())
	cluster.Eventually(t, current)
	cluster.Consistently(t, quiet, current)
	if n := s.getValidating(t, s.Name).Generation - 1; n != 2 {
		t.Errorf("the caBundle was written %d times, want once for each of two bundles", n)
	}

	// Left alone, it mends the caBundle with what is stored, not with what it holds.
	leader.Stop()
	s.overwrite(t, s.Name, []byte("\n"))
	cluster.Eventually(t, func() error {
		if s.holds(t, s.Name, old)() == nil {
			t.Fatal("the distrusted bundle is back")
		}
		return current()
	})
}

func TestSlowPatchNeverPutsBackADistrustedBundle(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create(t, validating(s.Name, unused))
	r := s.newReplica(t, s.injecting(t, s.Name))
	release := r.Tap.Hold(patchOfBundle)
	r.Run(t)
	r.Tap.Await(t, patchOfBundle)

	s.overwrite(t, s.Name, s.rotate(t, ca.RotateAndDistrustNow).Bundle()) // as a quicker replica would
	release()
	cluster.Eventually(t, r.ready)
	if n := s.getValidating(t, s.Name).Generation - 1; n != 1 {
		t.Errorf("the caBundle was written %d times, want once", n)
	}
}

func TestAnotherInjectorIsReportedAndNotRaced(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create(t, validating(s.Name, unused))
	r := s.start(t, s.injecting(t, s.Name))
	current := s.holds(t, s.Name, s.state(t).Bundle())

	began := time.Now()
	cluster.Eventually(t, func() error {
		s.overwrite(t, s.Name, []byte(rand.Text()))
		cluster.Eventually(t, current)
		return expect(strings.Contains(r.Log.String(), "CABundleContested"), "the contest is not reported")
	})
	s.awaitEvent(t, "CABundleContested", "keeps being overwritten")
	if writes, most := strings.Count(r.Log.String(), "Injected the caBundle"), 7+int(time.Since(began).Seconds()/2); writes > most {
		t.Errorf("it wrote %d times, want at most %d", writes, most)
	}
}

// adopt stores a CA of another tool's, and returns that tool's caBundle.
func (s *site) adopt(t *testing.T, pathLimited bool) []byte {
	t.Helper()
	key, err := ca.P256.Generate()
	cluster.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "legacy"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: pathLimited, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	cluster.Must(t, err)
	root, err := x509.ParseCertificate(der)
	cluster.Must(t, err)
	settings, err := secrets.Settings{}.Complete(s.Installation)
	cluster.Must(t, err)
	authority, err := ca.Adopt(s.Name, ca.Legacy{Root: root, Key: key}, settings.Policy(), time.Now())
	cluster.Must(t, err)
	state, err := secrets.NewState(s.Installation, "", settings, authority)
	cluster.Must(t, err)
	obj, err := state.Encode(secrets.KindSecret, nil)
	cluster.Must(t, err)
	_, err = s.store.Put(t.Context(), obj)
	cluster.Must(t, err)
	return append([]byte("# by the former owner\n"), pemfile.EncodeCertificates(root)...)
}

func TestAdoptedCAKeepsItsOldCABundleWorking(t *testing.T) {
	t.Parallel()
	for _, pathLimited := range []bool{false, true} {
		t.Run(fmt.Sprint("pathLimited=", pathLimited), func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			legacy := s.adopt(t, pathLimited)
			config := s.injecting(t, s.Name)
			config.Webhook = localhost()
			r := s.newReplica(t, config)
			target := validating(s.Name, r.address)
			target.Webhooks[0].ClientConfig.CABundle = legacy
			s.Create(t, target)

			// The old bundle is enough from the first moment.
			release := r.Tap.Hold(patchOfBundle)
			r.Run(t)
			cluster.Eventually(t, r.ready)
			cluster.Must(t, s.probe(t.Context(), s.Name))
			cluster.Must(t, expect(r.admitted.Load() == 1, "the webhook was not called"))
			release()
			r.awaitMetric(t, 1, "rotorca_injection_current")
			if pathLimited {
				cluster.Must(t, s.holds(t, s.Name, s.state(t).Bundle())())
			} else {
				cluster.Must(t, s.holds(t, s.Name, legacy)())
			}

			cluster.Eventually(t, s.holds(t, s.Name, s.rotate(t, ca.RotateAndDistrustNow).Bundle()))
			cluster.Eventually(t, func() error { return s.probe(t.Context(), s.Name) })
		})
	}
}
