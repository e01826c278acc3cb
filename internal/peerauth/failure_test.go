package peerauth

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
)

// A brokenConn can be read without end, and fails every write.
type brokenConn struct {
	net.Conn
	err error
}

func (c brokenConn) Read(p []byte) (int, error) { return len(p), nil }
func (c brokenConn) Write([]byte) (int, error)  { return 0, c.err }

func TestAHangUpIsHiddenOnlyWhileItMayBeARefusal(t *testing.T) {
	for name, test := range map[string]struct {
		err    error
		hidden bool
	}{
		"socket":  {&net.OpError{Op: "write", Err: syscall.EPIPE}, true},
		"pipe":    {io.ErrClosedPipe, true},
		"timeout": {&net.OpError{Op: "write", Err: os.ErrDeadlineExceeded}, false},
		"other":   {io.ErrShortWrite, false},
	} {
		t.Run(name, func(t *testing.T) {
			conn := &ClientConn{Conn: brokenConn{err: test.err}}
			check := func(when string, hidden bool) {
				t.Helper()
				if _, err := conn.Write([]byte("preface")); errors.Is(err, test.err) == hidden {
					t.Errorf("%s, Write returned %v", when, err)
				}
			}
			check("during the handshake", false)
			conn.HandshakeDone()
			check("after the handshake", test.hidden)
			_, _ = conn.Read(make([]byte, alertSize))
			check("after an alert", test.hidden)
			_, _ = conn.Read(make([]byte, 1))
			check("after more than an alert", false)
		})
	}
}
