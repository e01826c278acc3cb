package pemfile

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
)

const (
	dashes      = "-----"
	beginMarker = dashes + "BEGIN "
	endMarker   = dashes + "END "
	maxLabel    = 40
)

// A block is one PEM block (RFC 7468).
type block struct {
	label     string
	der       []byte
	encrypted bool // it has the RFC 1421 headers of an encrypted key
}

// blocks returns every block in data. encoding/pem will not do here: it skips
// a damaged block in silence, so half a bundle would pass for a whole one.
func blocks(data []byte) ([]block, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("PEM data is larger than the limit of %d bytes", MaxSize)
	}
	rest := Text(data)
	if len(bytes.TrimSpace(rest)) == 0 {
		return nil, errors.New("PEM data is empty")
	}
	var all []block
	for {
		outside, inside, found := bytes.Cut(rest, []byte(beginMarker))
		if bytes.Contains(outside, []byte(endMarker)) {
			return nil, fmt.Errorf("PEM block %d has no BEGIN line", len(all)+1)
		}
		if !found {
			if endsInMarker(outside) {
				return nil, fmt.Errorf("PEM block %d is truncated", len(all)+1)
			}
			return all, nil
		}
		b, after, err := cutBlock(inside)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d %w", len(all)+1, err)
		}
		all, rest = append(all, b), after
	}
}

// endsInMarker reports whether text stops partway through a BEGIN marker. Dashes
// alone do not count: people rule off a file with them.
func endsInMarker(text []byte) bool {
	last := bytes.TrimSpace(text[bytes.LastIndexByte(text, '\n')+1:])
	return len(last) > len(dashes) && bytes.HasPrefix([]byte(beginMarker), last)
}

// cutBlock reads the block whose BEGIN marker came just before text.
func cutBlock(text []byte) (b block, rest []byte, err error) {
	label, text, found := bytes.Cut(text, []byte(dashes))
	if !found || !validLabel(label) {
		return b, nil, errors.New("has a truncated or corrupt BEGIN line")
	}
	b.label = string(label)
	body, rest, found := bytes.Cut(text, []byte(endMarker+b.label+dashes))
	if !found || bytes.Contains(body, []byte(dashes)) {
		return b, nil, fmt.Errorf("(%s) is truncated: it has no matching END line", b.label)
	}
	encoded := make([]byte, 0, len(body))
	for line := range bytes.Lines(body) {
		if bytes.IndexByte(line, ':') >= 0 && len(encoded) == 0 {
			b.encrypted = b.encrypted || bytes.Contains(line, []byte("ENCRYPTED"))
			continue
		}
		for field := range bytes.FieldsSeq(line) {
			encoded = append(encoded, field...)
		}
	}
	if b.der, err = base64.StdEncoding.AppendDecode(nil, encoded); err != nil {
		return b, nil, fmt.Errorf("(%s) is corrupt: it is not base64", b.label)
	}
	return b, rest, nil
}

// validLabel admits only what is safe to quote in an error.
func validLabel(label []byte) bool {
	return len(label) > 0 && len(label) <= maxLabel && !bytes.ContainsFunc(label, func(r rune) bool {
		return (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != ' ' && r != '.' && r != '#'
	})
}
