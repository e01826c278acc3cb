// Package java_test has a real JVM use the keystores that a rotator writes.
package java_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// A grid is a namespace whose pods call each other.
type grid struct {
	*cluster.Cluster
	config  rotator.Config
	request api.Request
	replica *cluster.Replica
}

func newGrid(t *testing.T, profile rotator.Profile) *grid {
	t.Helper()
	c := cluster.Shared(t)
	g := &grid{Cluster: c, request: api.Request{Namespace: c.Namespace(t, "grid")}}
	profile.Role, profile.Namespaces, profile.DNSNames = mtls.RolePeer, []string{g.request.Namespace}, []string{"cache.{namespace}.svc"}
	g.config = rotator.Config{Name: cluster.Unique("ca"), Namespace: c.Namespace(t, "system"), Profiles: []rotator.Profile{profile}}
	g.replica = cluster.StartReplica(t, c.Config(), g.config)
	return g
}

// secret returns what is stored once the rotator has made sure of it.
func (g *grid) secret(t *testing.T) *corev1.Secret {
	t.Helper()
	result, err := g.replica.Ensure(t.Context(), g.request)
	cluster.Must(t, err)
	return g.Secret(t, result.Namespace, result.SecretName)
}

// await returns the Secret once the leader, unasked, has made it satisfy done.
func (g *grid) await(t *testing.T, done func(*corev1.Secret) bool) (secret *corev1.Secret) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if secret = g.Secret(t, g.request.Namespace, g.config.Name+"-runner"); !done(secret) {
			return errors.New("the Secret has not been reissued")
		}
		return nil
	})
	return secret
}

func (g *grid) rotate(t *testing.T, rotation ca.Rotation) *corev1.Secret {
	t.Helper()
	before := g.secret(t)
	_, err := g.replica.Installation().RequestRotation(t.Context(), g.replica.Store(), rotation, time.Now())
	cluster.Must(t, err)
	return g.await(t, func(s *corev1.Secret) bool { return !bytes.Equal(s.Data["ca.crt"], before.Data["ca.crt"]) })
}

// The tests take turns with one JVM, which is costly to start.
func TestJava(t *testing.T) {
	java := startJVM(t)
	t.Run("mutual TLS across rotations", func(t *testing.T) { testMutualTLS(t, java) })
	t.Run("keystores are stable", func(t *testing.T) { testStability(t, java) })
}

func testMutualTLS(t *testing.T, java *jvm) {
	peers := map[string]peer{"Java": java, "Go": golang{}}
	for _, keyType := range []ca.KeyType{ca.P256, ca.RSA2048} {
		g := newGrid(t, rotator.Profile{PKCS12: true, KeyType: keyType})
		name := "cache." + g.request.Namespace + ".svc"
		mounts := map[string]mount{"first": newMount(t, g.secret(t))}
		mounts["second"] = newMount(t, g.rotate(t, ca.Rotate))
		mounts["third"] = newMount(t, g.rotate(t, ca.Rotate))
		mounts["post-distrust"] = newMount(t, g.rotate(t, ca.RotateAndDistrustNow))

		for _, pair := range [][2]string{{"Java", "Java"}, {"Java", "Go"}, {"Go", "Java"}} {
			client, server := peers[pair[0]], peers[pair[1]]
			for serverAge, serverMount := range mounts {
				port := server.serve(t, serverMount)
				for clientAge, clientMount := range mounts {
					trusted := (clientAge == "post-distrust") == (serverAge == "post-distrust")
					answer, err := client.call(t, clientMount, port, name)
					if trusted && answer != clientMount.Leaf().SerialNumber.String() || !trusted && err == nil {
						t.Errorf("%s: %s with the %s stores called %s with the %s: %q, %v", keyType, pair[0], clientAge, pair[1], serverAge, answer, err)
					}
				}
			}
		}
		if _, err := java.call(t, mounts["first"], java.serve(t, mounts["first"]), "cache.other.svc"); err == nil {
			t.Error("the JVM does not verify names")
		}
	}
}

func testStability(t *testing.T, java *jvm) {
	g := newGrid(t, rotator.Profile{})
	if plain := g.secret(t); len(plain.Data) != 3 {
		t.Fatalf("without pkcs12 the Secret has %d keys", len(plain.Data))
	}
	restart := func() {
		g.replica.Stop()
		g.replica = cluster.StartReplica(t, g.Config(), g.config)
	}
	g.config.Profiles[0].PKCS12 = true
	restart()
	first := g.await(t, func(s *corev1.Secret) bool { return s.Data["keystore.p12"] != nil })
	for _, key := range []string{"tls.crt", "tls.key", "ca.crt", "keystore.p12", "truststore.p12", "password", "truststore-password"} {
		if len(first.Data[key]) == 0 {
			t.Errorf("the Secret lacks %s", key)
		}
	}

	g.replica.Tap.Reset()
	for range 2 {
		for range 100 {
			_, err := g.replica.Ensure(t.Context(), g.request)
			cluster.Must(t, err)
		}
		if version := g.secret(t).ResourceVersion; version != first.ResourceVersion {
			t.Fatalf("the Secret went from version %s to %s", first.ResourceVersion, version)
		}
		if writes := g.replica.Tap.Requests(cluster.Request{Verb: cluster.Write, Resource: "secrets"}); len(writes) > 0 {
			t.Fatalf("wrote %v", writes)
		}
		restart()
	}

	for _, step := range []struct {
		rotation ca.Rotation
		roots    int
	}{{ca.Rotate, 2}, {ca.Rotate, 3}, {ca.RotateAndDistrustNow, 1}} {
		secret := g.rotate(t, step.rotation)
		for _, key := range []string{"password", "truststore-password"} {
			if !bytes.Equal(secret.Data[key], first.Data["password"]) {
				t.Errorf("%s changed", key)
			}
		}
		m := newMount(t, secret)
		var want []string
		for _, root := range m.Roots() {
			want = append(want, root.SerialNumber.String())
		}
		slices.Sort(want)
		if got, err := java.ask(t, "roots", m.dir); len(want) != step.roots || got != strings.Join(want, " ") {
			t.Errorf("the JVM finds the roots %q (%v), want the %d of %q", got, err, step.roots, want)
		}
	}
}
