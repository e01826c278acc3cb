package remote

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc"
)

// A Config says where the service is, and how each side knows the other.
type Config struct {
	// Address is HOST:PORT, several of those separated by commas, or unix:PATH.
	// The host may be any name or address: the service is verified by its
	// identity. Proxies named in the environment are not used.
	Address string

	// CAFile is ca.crt in a mounted copy of the ConfigMap <name>-trust. It is read
	// again twice a second. TCP needs it or CABundle, and a socket takes neither.
	CAFile string

	// CABundle stands in for CAFile in a program that does not run for long.
	CABundle []byte

	// TokenFile holds a service account token for the audience "rotorca", and is
	// read again twice a second. TCP needs it, and a socket does not take it.
	TokenFile string

	// RetryTimeout is how long a call keeps trying while the service cannot be
	// reached or asks it to wait. Zero means 15 seconds.
	RetryTimeout time.Duration

	// DialOptions are added to the client's own, for tracing or metrics. They
	// cannot replace its transport credentials.
	DialOptions []grpc.DialOption

	// Logger is told of failures in the background. The zero Logger discards.
	Logger logr.Logger
}

// An endpoint is one place where the service may be.
type endpoint struct {
	address string
	socket  bool
}

// endpoints checks the Config, and returns one socket or at least one host.
func (c Config) endpoints() ([]endpoint, error) {
	if c.RetryTimeout < 0 {
		return nil, fmt.Errorf("the retry timeout %s is negative", c.RetryTimeout)
	}
	if path, ok := strings.CutPrefix(c.Address, "unix:"); ok {
		switch path = strings.TrimPrefix(path, "//"); {
		case path == "":
			return nil, fmt.Errorf("address %q has no path", c.Address)
		case c.CAFile != "" || c.CABundle != nil || c.TokenFile != "":
			return nil, errors.New("a socket is guarded by its file permissions, and takes no trust bundle or token")
		}
		return []endpoint{{address: path, socket: true}}, nil
	}

	var endpoints []endpoint
	for address := range strings.SplitSeq(c.Address, ",") {
		address = strings.TrimSpace(address)
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" || strings.ContainsAny(host, "/ ") {
			return nil, fmt.Errorf("address %.300q is neither HOST:PORT nor unix:PATH", address)
		}
		endpoints = append(endpoints, endpoint{address: address})
	}
	switch {
	case c.CAFile == "" && c.CABundle == nil:
		return nil, errors.New("a CA file is needed to verify the service: mount ca.crt from the ConfigMap <name>-trust")
	case c.CAFile != "" && c.CABundle != nil:
		return nil, errors.New("both CAFile and CABundle are set")
	case c.TokenFile == "":
		return nil, errors.New(`a token file is needed: mount a service account token for the audience "rotorca"`)
	}
	return endpoints, nil
}
