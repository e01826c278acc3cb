package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// user is numeric, because the kubelet cannot check runAsNonRoot against a name.
const user = "65532:65532"

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}

// pack returns an image that holds nothing but the binary, as its entry point.
func pack(binary, version string) (v1.Image, v1.Platform, error) {
	program, err := os.ReadFile(binary)
	if err != nil {
		return nil, v1.Platform{}, err
	}
	platform, err := platformOf(program)
	if err != nil {
		return nil, platform, err
	}
	name := filepath.Base(binary)
	layer, err := layerOf("bin/"+name, program)
	if err != nil {
		return nil, platform, err
	}

	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		Created:      v1.Time{Time: time.Unix(0, 0).UTC()},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       user,
			Entrypoint: []string{"/bin/" + name},
			Env:        []string{"PATH=/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title":    name,
				"org.opencontainers.image.version":  version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, platform, err
	}
	image, err := mutate.AppendLayers(base, layer)
	return image, platform, err
}

// platformOf refuses a program that could not start in an empty image.
func platformOf(program []byte) (v1.Platform, error) {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return v1.Platform{}, fmt.Errorf("not a Linux program; build it with GOOS=linux: %w", err)
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return v1.Platform{}, errors.New("it is dynamically linked; build it with CGO_ENABLED=0")
		}
	}
	architecture, ok := architectures[file.Machine]
	if !ok {
		return v1.Platform{}, fmt.Errorf("%s is neither amd64 nor arm64", file.Machine)
	}
	return v1.Platform{OS: "linux", Architecture: architecture}, nil
}

func layerOf(path string, program []byte) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	dirErr := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755})
	fileErr := w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: 0o555, Size: int64(len(program))})
	_, err := w.Write(program)
	if err := errors.Join(dirErr, fileErr, err, w.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
