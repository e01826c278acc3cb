package mtls

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/rotorca/rotorca/internal/grpctls"
)

// ServerOptions returns the options for a gRPC server that presents the source's
// credential. By default it admits only the operator or a peer of its own trust
// domain, namespace and profile.
func ServerOptions(source Source, opts ...Option) []grpc.ServerOption {
	return []grpc.ServerOption{grpc.Creds(ServerCredentials(source, opts...))}
}

// ServerCredentials is [ServerOptions] for a program that can only pass
// grpc.Creds. It checks calls and renews connections just the same.
func ServerCredentials(source Source, opts ...Option) credentials.TransportCredentials {
	return grpctls.Server(serverOptions(opts).policy(source))
}

// DialOptions returns [ClientCredentials], and turns off any proxy named in the
// environment, since pods are dialled directly.
func DialOptions(source Source, opts ...Option) []grpc.DialOption {
	return []grpc.DialOption{grpc.WithTransportCredentials(ClientCredentials(source, opts...)), grpc.WithNoProxy()}
}

// ClientCredentials returns gRPC credentials that present the source's credential
// and verify the server's name and identity. By default that must be a server or
// a peer of the client's own trust domain, namespace and profile. They check each
// call against current trust, and renew the connection before a leaf expires.
func ClientCredentials(source Source, opts ...Option) credentials.TransportCredentials {
	o := clientOptions(opts)
	return grpctls.Client(o.policy(source), o.serverName)
}
