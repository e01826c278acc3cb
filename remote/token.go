package remote

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/rotorca/rotorca/internal/pemfile"
)

const maxTokenSize = 16 << 10

// A token is the caller's service account token. No error quotes it.
type token struct {
	file    *file
	current atomic.Pointer[metadata.MD]
}

func openToken(path string) (t *token, err error) {
	t = &token{}
	t.file, err = openFile(path, t.accept)
	return t, err
}

func (t *token) accept(data []byte) error {
	text := strings.TrimSpace(string(pemfile.Text(data)))
	switch {
	case text == "":
		return errors.New("the file is empty")
	case len(text) > maxTokenSize:
		return fmt.Errorf("the file is over the limit of %d bytes for a token", maxTokenSize)
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("the file must hold the token alone, on one line, in ASCII")
	}
	t.current.Store(new(metadata.Pairs("authorization", "Bearer "+text)))
	return nil
}

// header returns the same pointer until the token changes. A nil token has none.
func (t *token) header() *metadata.MD {
	if t == nil {
		return &noHeader
	}
	return t.current.Load()
}

var noHeader metadata.MD

// replaced reports whether the file now holds another token than was sent.
func (t *token) replaced(sent *metadata.MD) bool {
	if t == nil {
		return false
	}
	_ = t.file.reload() // the poll reports failures
	return t.header() != sent
}
