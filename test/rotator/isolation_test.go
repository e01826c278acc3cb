package rotator_test

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/big"
	"net"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/internal/pemfile"
	"github.com/rotorca/rotorca/mtls"
	"github.com/rotorca/rotorca/rotator"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

// plainTLS returns what a program that knows nothing of package mtls would use
// on either side, for mutual TLS with the credential's files.
func plainTLS(c *mtls.Credential, serverName string) credentials.TransportCredentials {
	roots := x509.NewCertPool()
	for _, root := range c.Roots() {
		roots.AddCert(root)
	}
	return credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*c.TLSCertificate()},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: roots,
		ServerName: serverName, RootCAs: roots,
	})
}

func callWith(t *testing.T, runner *cluster.Runner, creds credentials.TransportCredentials) error {
	t.Helper()
	conn, err := grpc.NewClient(net.JoinHostPort(runner.Host, strconv.Itoa(runner.Port)), grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
	cluster.Must(t, err)
	defer conn.Close()
	return cluster.Check(t.Context(), conn)
}

func TestTenantCanNeitherCallNorPoseAsAnothersRunner(t *testing.T) {
	in := install(t)
	r, a, b := in.start(), in.tenant(), in.tenant()
	result := in.ensure(r, a)
	in.ensure(r, b)

	check := func() {
		ofA, ofB := cluster.Credential(t, in.secret(a)), cluster.Credential(t, in.secret(b))
		operator, err := result.Operator.Credential(t.Context())
		cluster.Must(t, err)
		for kind, start := range map[string]func(*mtls.Credential) *cluster.Runner{
			"mtls": func(c *mtls.Credential) *cluster.Runner { return cluster.StartRunner(t, c) },
			"crypto/tls": func(c *mtls.Credential) *cluster.Runner {
				return cluster.StartRunnerOn(t, "127.0.0.1", grpc.Creds(plainTLS(c, "")))
			},
		} {
			runner, impostor := start(ofA), start(ofB)
			cluster.Must(t, runner.Call(t.Context(), result))
			cluster.Must(t, callWith(t, runner, plainTLS(operator, result.ServerName())))

			if callWith(t, runner, plainTLS(ofB, result.ServerName())) == nil {
				t.Errorf("a %s runner admitted another tenant", kind)
			}
			wantFailure(t, impostor.Call(t.Context(), result), "TLS failed")
			if callWith(t, impostor, plainTLS(operator, result.ServerName())) == nil {
				t.Errorf("a crypto/tls client took another tenant's %s runner for its own", kind)
			}
		}
	}
	check()
	in.rotate() // a bridge must not widen anything
	in.awaitCurrent(a, b)
	check()
}

func TestCredentialsThatCanCallReachOnlyTheirOwnNamespace(t *testing.T) {
	selector, key := selecting()
	in := install(t, rotator.Profile{Role: mtls.RolePeer, NamespaceSelector: selector})
	r, a, b := in.start(), in.tenant(key+"=on"), in.tenant(key+"=on")
	name := in.ensure(r, a).ServerName()
	operatorOfB, err := in.ensure(r, b).Operator.Credential(t.Context())
	cluster.Must(t, err)
	peerOfA, peerOfB := cluster.Credential(t, in.secret(a)), cluster.Credential(t, in.secret(b))
	runner := cluster.StartRunner(t, peerOfA)

	cluster.Must(t, callWith(t, runner, plainTLS(peerOfA, name)))
	for _, outsider := range []*mtls.Credential{peerOfB, operatorOfB} {
		if callWith(t, runner, plainTLS(outsider, name)) == nil {
			t.Errorf("the runner admitted %s", outsider)
		}
	}
}

// spellings returns the ways in which a key could slip into text.
func spellings(t *testing.T, keyPEM []byte) []string {
	t.Helper()
	key, err := pemfile.PrivateKey(keyPEM)
	cluster.Must(t, err)
	scalar, err := key.(interface{ Bytes() ([]byte, error) }).Bytes()
	cluster.Must(t, err)
	line := []byte(strings.Split(string(keyPEM), "\n")[2]) // the first is the same in every key
	return []string{
		string(line),
		base64.StdEncoding.EncodeToString(keyPEM)[120:160], // a Secret as JSON
		strings.Trim(fmt.Sprintf("%d", line), "[]"),
		strings.ReplaceAll(strings.Trim(fmt.Sprintf("%d", line), "[]"), " ", ","),
		hex.EncodeToString(scalar),
		new(big.Int).SetBytes(scalar).String(),
	}
}

func TestNoPrivateKeyReachesALogAnEventOrAnError(t *testing.T) {
	in := install(t)
	r, ns, foreign := in.start(), in.tenant(), in.tenant()
	var said strings.Builder
	var forbidden []string
	note := func() {
		result := in.ensure(r, ns)
		operator, err := result.Operator.Credential(t.Context())
		cluster.Must(t, err)
		state, _ := r.State()
		fmt.Fprintf(&said, "%+v %+v %+v\n", result, operator, state)
		operatorKey, err := pemfile.EncodeKey(operator.TLSCertificate().PrivateKey.(crypto.Signer))
		cluster.Must(t, err)
		for _, key := range [][]byte{operatorKey, in.secret(ns).Data["tls.key"], in.Cluster.Secret(t, in.home(), in.CASecret().Name).Data["ca.key"]} {
			forbidden = append(forbidden, spellings(t, key)...)
		}
	}
	note()
	in.rotate()
	in.awaitCurrent(ns)
	note()

	// Keys turn up where certificates and state are expected.
	in.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: foreign, Name: in.secretName()}, Data: in.secret(ns).Data})
	_, err := r.Ensure(t.Context(), api.Request{Namespace: foreign})
	wantReason(t, err, api.ErrForeignSecret)
	fmt.Fprintf(&said, "%+v\n", err)
	in.edit(ns, in.secretName(), func(s *corev1.Secret) { s.Data["tls.crt"], s.Data["ca.crt"] = s.Data["tls.key"], s.Data["tls.key"] })
	in.awaitCurrent(ns)
	note()
	good := in.Cluster.Secret(t, in.home(), in.CASecret().Name).Data
	for _, data := range []map[string][]byte{
		{"state.json": good["ca.key"], "ca.key": good["ca.key"]},
		{"state.json": good["state.json"], "ca.key": good["ca.key"][:len(good["ca.key"])-40]},
		{"state.json": good["state.json"], "ca.key": in.secret(ns).Data["tls.key"]},
	} {
		in.edit(in.home(), in.CASecret().Name, func(s *corev1.Secret) { s.Data = data })
		_, err := r.ValidateCA(t.Context())
		wantReason(t, err, api.ErrCAUnusable)
		in.awaitEvent(corev1.EventTypeWarning, string(api.ErrCAUnusable), err.Error())
		fmt.Fprintf(&said, "%+v\n", err)
	}

	trust, err := in.store.Get(t.Context(), in.TrustConfigMap())
	cluster.Must(t, err)
	for where, text := range map[string]string{
		"a result or an error": said.String(),
		"the log":              r.Log.String(),
		"an Event":             fmt.Sprint(in.Events(t, in.home())),
		"the trust ConfigMap":  fmt.Sprintf("%s", trust.Data),
	} {
		if !strings.Contains(text, in.Name) && where != "the trust ConfigMap" {
			t.Errorf("%s was not captured", where)
		}
		for _, spelling := range forbidden {
			if strings.Contains(text, spelling) {
				t.Errorf("%s holds a private key", where)
			}
		}
	}
}
