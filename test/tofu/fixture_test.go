// Package tofu_test drives compat/tofu as tofu-controller would, with only the
// rights that the migration guide lists.
package tofu_test

import (
	"context"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/rotorca/rotorca/compat/tofu"
	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/manual"
)

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

const (
	guide      = "migrate-tofu-controller.md"
	week       = 7 * 24 * time.Hour
	secretName = "tofu-controller-runner"
)

// A controller is one replica of the operator.
type controller struct {
	*tofu.CertRotator
	manager *cluster.Manager
}

// newAccount returns a service account, in a namespace of its own, with the guide's rights.
func newAccount(t *testing.T) cluster.Account {
	t.Helper()
	c := cluster.Shared(t)
	account := c.Account(t, c.Namespace(t, "flux-system"))
	for document := range strings.SplitSeq(manual.Block(t, guide, "Rights", "yaml"), "---\n") {
		var role rbacv1.Role
		cluster.Must(t, yaml.UnmarshalStrict([]byte(document), &role))
		if role.Kind == "ClusterRole" {
			account.Grant(t, "", role.Rules...)
		} else {
			account.Grant(t, account.Namespace, role.Rules...)
		}
	}
	return account
}

// newController returns a controller that is not yet running.
func newController(t *testing.T, account cluster.Account, opts ...cluster.ManagerOption) *controller {
	t.Helper()
	c := &controller{manager: cluster.NewManager(t, account.Config(t), opts...), CertRotator: &tofu.CertRotator{
		Ready:                         make(chan struct{}),
		CAName:                        "localhost",
		CAOrganization:                "localhost",
		DNSName:                       "localhost",
		CAValidityDuration:            week,
		RotationCheckFrequency:        10 * time.Second,
		LookaheadInterval:             time.Hour,
		TriggerCARotation:             make(chan tofu.Trigger),
		TriggerNamespaceTLSGeneration: make(chan tofu.Trigger),
		ClusterDomain:                 "example.internal",
		UsePodSubdomainResolution:     true,
		Namespace:                     account.Namespace,
	}}
	cluster.Must(t, tofu.AddRotator(t.Context(), c.manager, c.CertRotator))
	return c
}

func startController(t *testing.T, account cluster.Account, opts ...cluster.ManagerOption) *controller {
	t.Helper()
	c := newController(t, account, opts...)
	c.manager.Run(t)
	cluster.Receive(t, c.Ready)
	return c
}

func ask(t *testing.T, triggers chan<- tofu.Trigger, namespace string) *tofu.TriggerResult {
	t.Helper()
	trigger := tofu.Trigger{Namespace: namespace, Ready: make(chan *tofu.TriggerResult)}
	triggers <- trigger
	return cluster.Receive(t, trigger.Ready)
}

// reconcile is what a reconciler does before it starts a runner.
func (c *controller) reconcile(t *testing.T, namespace string) *corev1.Secret {
	t.Helper()
	cluster.Receive(t, c.Ready)
	if valid, _ := c.IsCAValid(); !valid {
		ask(t, c.TriggerCARotation, "")
	}
	result := ask(t, c.TriggerNamespaceTLSGeneration, namespace)
	cluster.Must(t, result.Err)
	return result.Secret
}

// credentials returns the controller's for a namespace, made with a context that has since ended.
func (c *controller) credentials(t *testing.T, namespace string) credentials.TransportCredentials {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	creds, err := c.ClientCredentials(ctx, namespace)
	cluster.Must(t, err)
	return creds
}

// A runner can get its own Secret, and nothing else.
type runner struct {
	address string
	tap     *cluster.Tap
	log     *cluster.Log
}

func runnerClient(t *testing.T, namespace string, tap *cluster.Tap) client.Reader {
	t.Helper()
	account := cluster.Shared(t).Account(t, namespace)
	account.Grant(t, namespace, cluster.Rule("get", "secrets", secretName))
	reader, err := client.New(tap.Wrap(account.Config(t)), client.Options{})
	cluster.Must(t, err)
	return reader
}

func startRunner(t *testing.T, secret *corev1.Secret) runner {
	t.Helper()
	r := runner{tap: new(cluster.Tap), log: cluster.NewLog(t, "runner")}
	ctx := logr.NewContext(t.Context(), r.log.Logger())
	creds, err := tofu.ServerCredentials(ctx, runnerClient(t, secret.Namespace, r.tap), client.ObjectKeyFromObject(secret))
	cluster.Must(t, err)
	server := cluster.StartRunnerOn(t, "127.0.0.1", grpc.Creds(creds))
	r.address = net.JoinHostPort(server.Host, strconv.Itoa(server.Port))
	return r
}

// dial connects to the runner as if host resolved to it.
func (r runner) dial(t *testing.T, host string, creds credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+host+":30000", grpc.WithTransportCredentials(creds),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", r.address)
		}))
	cluster.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// call makes one call, on a connection of its own.
func (r runner) call(t *testing.T, host string, creds credentials.TransportCredentials) error {
	t.Helper()
	conn := r.dial(t, host, creds)
	defer conn.Close()
	return cluster.Check(t.Context(), conn)
}
