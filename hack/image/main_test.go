package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// program writes the smallest ELF file with one segment of that type.
func program(t *testing.T, machine elf.Machine, segment elf.ProgType) string {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	data := must(binary.Append(nil, binary.LittleEndian, header))
	return write(t, must(binary.Append(data, binary.LittleEndian, elf.Prog64{Type: uint32(segment)})))
}

func write(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "tool")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestArchivesAndPushHoldEachArchitecture(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	tag, dir := server.Listener.Addr().String()+"/tool:1.2.3", t.TempDir()
	binaries := map[string]string{"amd64": program(t, elf.EM_X86_64, elf.PT_LOAD), "arm64": program(t, elf.EM_AARCH64, elf.PT_LOAD)}

	var first, second strings.Builder
	for _, out := range []io.Writer{&first, &second} {
		if err := run([]string{"-archives", dir, "-push", tag, binaries["amd64"], binaries["arm64"]}, out); err != nil {
			t.Fatal(err)
		}
	}
	if !strings.Contains(first.String(), "@sha256:") || first.String() != second.String() {
		t.Errorf("two builds differ:\n%s\n%s", &first, &second)
	}

	for arch, path := range binaries {
		pushed := must(remote.Image(must(name.NewTag(tag)), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})))
		archived := must(tarball.ImageFromPath(filepath.Join(dir, "tool-image-"+arch+".tar"), nil))
		for _, image := range []v1.Image{pushed, archived} {
			config := must(image.ConfigFile())
			if config.Architecture != arch || config.Config.User != "65532:65532" || !slices.Equal(config.Config.Entrypoint, []string{"/bin/tool"}) {
				t.Errorf("%s: the configuration is %+v", arch, config)
			}
			files := tar.NewReader(mutate.Extract(image))
			must(files.Next()) // the directory
			header := must(files.Next())
			if header.Name != "bin/tool" || header.Mode != 0o555 || !bytes.Equal(must(io.ReadAll(files)), must(os.ReadFile(path))) {
				t.Errorf("%s: the image holds %+v, not the program", arch, header)
			}
		}
	}
}

func TestRefusedPushSaysHowToLogIn(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	host := server.Listener.Addr().String()
	err := run([]string{"-push", host + "/tool:1", program(t, elf.EM_X86_64, elf.PT_LOAD)}, io.Discard)
	if want := "docker login " + host; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestRefusals(t *testing.T) {
	good := program(t, elf.EM_X86_64, elf.PT_LOAD)
	for want, args := range map[string][]string{
		"CGO_ENABLED=0":           {"tool:1", program(t, elf.EM_X86_64, elf.PT_INTERP)},
		"neither amd64 nor arm64": {"tool:1", program(t, elf.EM_RISCV, elf.PT_LOAD)},
		"GOOS=linux":              {"tool:1", write(t, []byte("#!/bin/sh\n"))},
		"is not REPOSITORY:TAG":   {"Tool:1+2", good},
		"usage":                   {"tool:1"},
	} {
		err := run(append([]string{"-archives", t.TempDir()}, args...), io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("image %q: got %v, want an error with %q", args, err, want)
		}
	}
}
