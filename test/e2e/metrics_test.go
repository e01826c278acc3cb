//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/rotorca/rotorca/test/internal/cluster"
	"github.com/rotorca/rotorca/test/internal/monitoring"
)

// prometheusConfig finds the targets as the chart's ServiceMonitor does, by the
// Service's labels and port name. It reaches them through the API server, since
// pod addresses may have no route from here.
const prometheusConfig = `
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [%[1]q]
scrape_configs:
  - job_name: rotorca
    kubernetes_sd_configs:
      - role: endpointslice
        api_server: http://%[2]s
        namespaces: {names: [%[3]s]}
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_service_label_app_kubernetes_io_component, __meta_kubernetes_endpointslice_port_name]
        regex: metrics;metrics
      - {target_label: namespace, source_labels: [__meta_kubernetes_namespace]}
      - {target_label: instance, source_labels: [__meta_kubernetes_pod_name]}
      - {target_label: __address__, replacement: "%[2]s"}
      - {target_label: __metrics_path__, source_labels: [instance], replacement: "/api/v1/namespaces/%[3]s/pods/${1}:8080/proxy/metrics"}
`

// A prometheus is the address of a running Prometheus.
type prometheus string

func (s *site) startPrometheus(t *testing.T) prometheus {
	apiServer, err := url.Parse(s.config.Host)
	cluster.Must(t, err)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(apiServer) }}
	proxy.Transport, err = rest.TransportFor(s.config)
	cluster.Must(t, err)
	// The proxy has an administrator's rights, so it only reads, and only here.
	mux := http.NewServeMux()
	mux.Handle("GET /api/v1/namespaces/"+s.system+"/pods/", proxy)
	for _, list := range []string{"/api/v1/namespaces/%s/pods", "/api/v1/namespaces/%s/services", "/apis/discovery.k8s.io/v1/namespaces/%s/endpointslices"} {
		mux.Handle("GET "+fmt.Sprintf(list, s.system), proxy)
	}
	mux.Handle("GET /version", proxy)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	dir, address := t.TempDir(), cluster.FreeAddress(t)
	config := filepath.Join(dir, "prometheus.yaml")
	cluster.Must(t, os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, monitoring.RuleFile(t), server.Listener.Addr(), s.system), 0o600))
	cluster.StartProcess(t, exec.CommandContext(t.Context(), cluster.Tool(t, "prometheus"),
		"--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address))
	return prometheus(address)
}

// query returns the labels of each series in the result.
func (p prometheus) query(t *testing.T, expr string) ([]map[string]string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+string(p)+"/api/v1/query?query="+url.QueryEscape(expr), nil)
	cluster.Must(t, err)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close() //nolint:errcheck // only read
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, fmt.Errorf("%s: %s: %s", expr, resp.Status, answer.Error)
	}
	var series []map[string]string
	for _, result := range answer.Data.Result {
		series = append(series, result.Metric)
	}
	return series, nil
}

// await waits until the query has a result.
func (p prometheus) await(t *testing.T, source, expr string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		series, err := p.query(t, expr)
		if err == nil && len(series) == 0 {
			err = fmt.Errorf("%s: no data for %s", source, expr)
		}
		return err
	})
}

func (s *site) checkMonitoring(t *testing.T) {
	p := s.startPrometheus(t)
	p.await(t, "both replicas", "sum(up) == 2 and sum(rotorca_leader) == 1")
	p.await(t, "each Secret once", `count(rotorca_certificate_expiration_timestamp_seconds) == 2 and sum(rotorca_secrets{state="current"}) == 2`)
	p.await(t, "no clash of labels", `absent({exported_namespace!=""})`)

	for _, query := range monitoring.Queries(t, s.system+"/rotorca") {
		for _, metric := range query.Metrics() {
			p.await(t, query.Source, metric)
		}
		if strings.HasPrefix(query.Source, "panel") {
			p.await(t, query.Source, query.Expr)
		} else if series, err := p.query(t, query.Expr); err != nil || len(series) > 0 {
			t.Errorf("%s is not quiet: %v, %v", query.Source, series, err)
		}
	}
}

// checkSecureMetrics scrapes as the ServiceMonitor would, and as others.
func (s *site) checkSecureMetrics(t *testing.T, stranger string) {
	address := cluster.FreeAddress(t)
	_, port, err := net.SplitHostPort(address)
	cluster.Must(t, err)
	cluster.StartProcess(t, exec.CommandContext(t.Context(), cluster.Tool(t, "kubectl"), "port-forward", "--kubeconfig", s.kubeconfig,
		"--namespace", s.system, s.pods(t, s.system)[0].Name, port+":metrics")).AwaitOutput(t, "Forwarding from")

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.bundle(t)))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "rotorca." + s.system + ".svc"}}
	defer transport.CloseIdleConnections()
	token := func(namespace string) string {
		return "Bearer " + strings.TrimSpace(s.run(t, "", "kubectl", "create", "token", "default", "--namespace", namespace))
	}
	for want, authorization := range map[int]string{http.StatusUnauthorized: "", http.StatusForbidden: token(stranger), http.StatusOK: token(s.system)} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+address+"/metrics", nil)
		cluster.Must(t, err)
		req.Header.Set("Authorization", authorization)
		resp, err := transport.RoundTrip(req)
		cluster.Must(t, err)
		_, err = io.Copy(io.Discard, resp.Body) // a reset connection would end the port-forward
		cluster.Must(t, errors.Join(err, resp.Body.Close()))
		if resp.StatusCode != want {
			t.Errorf("got %s, want %d", resp.Status, want)
		}
	}
}
