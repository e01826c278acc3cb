package mtls

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/rotorca/rotorca/internal/pemfile"
)

// The keys of a Secret, and so the files of its volume.
const (
	certFile  = "tls.crt"
	keyFile   = "tls.key"
	rootsFile = "ca.crt"
)

// files holds one string for each of certFile, keyFile and rootsFile.
type files [3]string

// readFiles returns the contents of one version of a credential's files. The
// kubelet writes each version to a new directory and then swaps a link, so reads
// have not straddled an update if the links lead to the same place after them.
func readFiles(dir string) (files, error) {
	const attempts = 10
	names := files{filepath.Join(dir, certFile), filepath.Join(dir, keyFile), filepath.Join(dir, rootsFile)}
	var err error
	for range attempts {
		var before, contents, after files
		if before, err = names.each(filepath.EvalSymlinks); err != nil {
			continue
		}
		if contents, err = before.each(readFile); err != nil {
			continue
		}
		if after, err = names.each(filepath.EvalSymlinks); err != nil {
			continue
		}
		if after == before {
			return contents, nil
		}
		err = errors.New("the files keep changing")
	}
	return files{}, err
}

func (in files) each(f func(string) (string, error)) (out files, err error) {
	for i := range in {
		if out[i], err = f(in[i]); err != nil {
			return files{}, err
		}
	}
	return out, nil
}

// readFile reads just enough of an oversized file for the parser to refuse it.
func readFile(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() { // opening a pipe would block
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, pemfile.MaxSize+1))
	return string(data), err
}
