// Package greeting is the one-method gRPC service between the example's operator
// and its runners. A real operator would generate it from a proto file.
package greeting

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	// Port is where a runner serves.
	Port = 30000
	// MetricsPort is where a runner has /metrics.
	MetricsPort = 8080

	service = "example.Greeter"
	method  = "/" + service + "/Greet"
)

// Greet asks the runner behind conn to greet someone.
func Greet(ctx context.Context, conn grpc.ClientConnInterface, name string) (string, error) {
	var answer wrapperspb.StringValue
	err := conn.Invoke(ctx, method, wrapperspb.String(name), &answer)
	return answer.GetValue(), err
}

// Register has server answer Greet with greet.
func Register(server grpc.ServiceRegistrar, greet func(ctx context.Context, name string) (string, error)) {
	call := func(ctx context.Context, name any) (any, error) {
		answer, err := greet(ctx, name.(*wrapperspb.StringValue).GetValue())
		return wrapperspb.String(answer), err
	}
	handler := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		var name wrapperspb.StringValue
		if err := decode(&name); err != nil {
			return nil, err
		}
		if intercept == nil {
			return call(ctx, &name)
		}
		return intercept(ctx, &name, &grpc.UnaryServerInfo{FullMethod: method}, call)
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: []grpc.MethodDesc{{MethodName: "Greet", Handler: handler}}}, nil)
}
