package mtls_test

import (
	"context"
	"net"
	"sync"
)

// inMemory is a listener that is dialled without a network.
type inMemory interface {
	DialContext(ctx context.Context) (net.Conn, error)
}

// A memoryListener's connections work in a synctest bubble. They have buffers,
// which net.Pipe lacks, and TCP's kind of deadlines, which bufconn lacks.
type memoryListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newMemoryListener() *memoryListener {
	return &memoryListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *memoryListener) Addr() net.Addr { return &net.UnixAddr{Name: "memory"} }

func (l *memoryListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) DialContext(context.Context) (net.Conn, error) {
	client, near := net.Pipe()
	server, far := net.Pipe()
	select {
	case l.conns <- server:
		go forward(far, near)
		go forward(near, far)
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func forward(to, from net.Conn) {
	queue := make(chan []byte, 256)
	defer close(queue)
	go func() {
		for data := range queue {
			_, _ = to.Write(data)
		}
		_ = to.Close()
	}()
	for {
		data := make([]byte, 4096)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		queue <- data[:n]
	}
}
