// Package atomicdir replaces all the files in a directory at once, the way the
// kubelet updates a mounted Secret:
//
//	tls.crt -> ..data/tls.crt
//	..data  -> ..2841990533
//	..2841990533/tls.crt
//
// The rename of ..data is the one step at which the contents change, so a crash
// or a full disk leaves either the old files or the new ones. Writers of one
// directory must exclude each other; readers need not.
package atomicdir

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

const (
	dataLink = "..data"
	// maxFileSize is all that a Secret can hold.
	maxFileSize = 1 << 20
)

// Write makes files the whole contents of dir, each with the given mode.
// Directories get that mode too, and are searchable by whoever can read them.
func Write(dir string, files map[string][]byte, mode fs.FileMode) error {
	// Plain files, as in a restored copy, would change one at a time. So they
	// first become links to the same contents.
	if current := plainContents(dir, files); current != nil {
		if err := write(dir, current, mode); err != nil {
			return err
		}
	}
	return write(dir, files, mode)
}

// plainContents returns the files that a write is about to replace, or nil if
// they are all links already.
func plainContents(dir string, files map[string][]byte) map[string][]byte {
	for name := range files {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			current, _ := Read(dir) // what cannot be read is not worth keeping
			maps.DeleteFunc(current, func(name string, _ []byte) bool {
				_, replaced := files[name]
				return !replaced && !Wrote(dir, name)
			})
			return current
		}
	}
	return nil
}

func write(dir string, files map[string][]byte, mode fs.FileMode) error {
	dirMode := mode | mode&0o444>>2 | 0o700
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	version, err := os.MkdirTemp(dir, "..")
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(version, dirMode), fill(version, files, mode)); err != nil {
		return errors.Join(err, os.RemoveAll(version))
	}
	if err := publish(dir, filepath.Base(version), files); err != nil {
		return errors.Join(err, os.RemoveAll(version))
	}

	// A name that was a plain file becomes a link now.
	for name := range files {
		if err := link(dir, name, filepath.Join(dataLink, name)); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if _, wanted := files[name]; !wanted && name != dataLink && name != filepath.Base(version) && Wrote(dir, name) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return errors.Join(err, syncDir(dir))
}

// Wrote reports whether an entry of dir is one that Write made. Write leaves the
// others alone, unless it needs their names.
func Wrote(dir, name string) bool {
	target, _ := os.Readlink(filepath.Join(dir, name))
	return strings.HasPrefix(name, "..") || target == filepath.Join(dataLink, name)
}

func fill(version string, files map[string][]byte, mode fs.FileMode) error {
	for name, content := range files {
		file, err := os.OpenFile(filepath.Join(version, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		if err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return syncDir(version)
}

// publish points ..data at version. New names are linked first and dangle until
// then, so that they appear together with the rest.
func publish(dir, version string, files map[string][]byte) error {
	for name := range files {
		if err := os.Symlink(filepath.Join(dataLink, name), filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// A copy that followed links has a directory here, which no rename replaces.
	if info, err := os.Lstat(filepath.Join(dir, dataLink)); err == nil && info.IsDir() {
		if err := os.RemoveAll(filepath.Join(dir, dataLink)); err != nil {
			return err
		}
	}
	return link(dir, dataLink, version)
}

// link makes name a symbolic link to target, in one step.
func link(dir, name, target string) error {
	path, temporary := filepath.Join(dir, name), filepath.Join(dir, "..link")
	if current, _ := os.Readlink(path); current == target {
		return nil
	}
	if err := errors.Join(os.RemoveAll(temporary), os.Symlink(target, temporary)); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Read returns the files that a program would see in dir, all from one write.
// If there are none, the error is [fs.ErrNotExist].
func Read(dir string) (map[string][]byte, error) {
	for {
		before, _ := os.Readlink(filepath.Join(dir, dataLink))
		files, err := readAll(dir)
		if after, _ := os.Readlink(filepath.Join(dir, dataLink)); after == before {
			return files, err
		}
	}
}

func readAll(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist): // a link that dangles
		case err != nil:
			return nil, err
		case !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".."):
		case info.Size() > maxFileSize:
			files[entry.Name()] = fmt.Appendf(nil, "(%d bytes, over the limit of %d)", info.Size(), maxFileSize)
		default:
			if files[entry.Name()], err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
	}
	if len(files) == 0 {
		return nil, fs.ErrNotExist
	}
	return files, nil
}

// Remove deletes dir, all of whose files vanish in its first step.
func Remove(dir string) error {
	return errors.Join(os.RemoveAll(filepath.Join(dir, dataLink)), os.RemoveAll(dir))
}
