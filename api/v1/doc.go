// Package rotorcav1 is the gRPC protocol of the shared service, generated from
// rotorca.proto by `make proto`. Go programs should use package remote instead.
package rotorcav1
