// Package cluster gives tests real parts to run against: a kube-apiserver with
// its etcd, service accounts, the rotorca binary, and gRPC runners.
//
//	func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }
//
//	func TestMint(t *testing.T) {
//		c := cluster.Shared(t)
//		ns := c.Namespace(t, "team")
//		...
//	}
//
// The API server enforces RBAC and issues service account tokens. There is no
// controller manager and no kubelet: no pod runs, nothing is garbage collected,
// and a deleted namespace stays Terminating.
//
// Helpers that take a [testing.TB] fail the test rather than return an error,
// and stop what they started when it ends.
package cluster
