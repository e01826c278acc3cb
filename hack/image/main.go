// Command image packs static Linux binaries into container images, with no base
// image and no container engine.
//
//	image [-archives DIR] [-push] REPOSITORY:TAG BINARY...
//
// Each binary gives the image for its own architecture. The same binaries always
// give the same digests.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	flags := flag.NewFlagSet("image", flag.ContinueOnError)
	archives := flags.String("archives", "", "write NAME-image-ARCH.tar for each binary into this `directory`")
	push := flags.Bool("push", false, "push one multi-architecture image, with the credentials of docker login")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() < 2 || *archives == "" && !*push {
		return errors.New("usage: image [-archives DIR] [-push] REPOSITORY:TAG BINARY [BINARY...]")
	}
	tag, err := name.NewTag(flags.Arg(0))
	if err != nil {
		return fmt.Errorf("%q is not REPOSITORY:TAG: %w", flags.Arg(0), err)
	}

	var index v1.ImageIndex = empty.Index
	for _, binary := range flags.Args()[1:] {
		image, platform, err := pack(binary, tag.TagStr())
		if err != nil {
			return fmt.Errorf("%s: %w", binary, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
		if *archives == "" {
			continue
		}
		file := filepath.Join(*archives, fmt.Sprintf("%s-image-%s.tar", filepath.Base(binary), platform.Architecture))
		if err := tarball.WriteToFile(file, tag, image); err != nil {
			return err
		}
		_, _ = fmt.Fprintf(out, "wrote %s to %s\n", tag, file)
	}
	if !*push {
		return nil
	}

	digest, err := index.Digest()
	if err != nil {
		return err
	}
	err = remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusUnauthorized {
		return fmt.Errorf("push %s: run `docker login %s`: %w", tag, tag.RegistryStr(), err)
	} else if err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	_, _ = fmt.Fprintf(out, "pushed %s@%s\n", tag, digest)
	return nil
}
