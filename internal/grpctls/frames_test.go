package grpctls

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"golang.org/x/net/http2"
)

// FuzzFilter holds the filter against x/net's reader of frames. However the
// bytes are cut up, it must drop exactly the frames that it is told to, and
// insert only between frames and outside field blocks.
func FuzzFilter(f *testing.F) {
	var seed bytes.Buffer
	framer := http2.NewFramer(&seed, nil)
	if err := errors.Join(
		framer.WriteSettings(),
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte("abc")}),
		framer.WriteContinuation(1, false, nil),
		framer.WriteContinuation(1, true, []byte("def")),
		framer.WriteData(3, false, []byte("dropped")),
		framer.WriteData(1, true, make([]byte, 300)),
		framer.WriteGoAway(1, 0, []byte("bye")),
	); err != nil {
		f.Fatal(err)
	}
	for _, size := range []uint8{0, 4, 8, 9, 255} {
		f.Add(seed.Bytes(), size)
		f.Add(seed.Bytes()[:100], size)
	}

	const dropped = 3
	inserted := appendFrame(nil, frameWindowUpdate, 7)
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var want []byte
		for rest := data; ; {
			h, err := http2.ReadFrameHeader(bytes.NewReader(rest))
			if err != nil {
				break
			}
			whole := headerSize + int(h.Length)
			if h.StreamID != dropped {
				want = append(want, rest[:min(whole, len(rest))]...)
			}
			if whole > len(rest) {
				break
			}
			rest = rest[whole:]
			fields := h.Type == http2.FrameHeaders || h.Type == http2.FramePushPromise || h.Type == http2.FrameContinuation
			if !fields || h.Flags.Has(http2.FlagHeadersEndHeaders) {
				want = append(want, inserted...)
			}
		}

		var got, pending []byte
		edit := filter{
			keep: func(h frameHeader) bool {
				pending = inserted
				return h.stream != dropped
			},
			insert: func(dst []byte) []byte {
				dst, pending = append(dst, pending...), nil
				return dst
			},
		}
		for piece := range slices.Chunk(data, int(size)+1) {
			got = edit.apply(edit.apply(got, piece), nil)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("got  %x\nwant %x", got, want)
		}
	})
}

func TestAppendFrame(t *testing.T) {
	framer := http2.NewFramer(io.Discard, bytes.NewReader(appendFrame(nil, frameGoAway, 5, 0)))
	frame, err := framer.ReadFrame()
	if f, ok := frame.(*http2.GoAwayFrame); !ok || f.LastStreamID != 5 || f.ErrCode != http2.ErrCodeNo {
		t.Errorf("got %v, %v", frame, err)
	}
}
