package secrets

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/rotorca/rotorca/internal/atomicdir"
)

const (
	dirMode  = 0o700
	fileMode = 0o600

	// metaFile holds an object's metadata, among its files.
	metaFile = ".meta.json"
)

type metaJSON struct {
	Kind        Kind              `json:"kind"`
	Version     string            `json:"version"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Type        corev1.SecretType `json:"type,omitempty"`
	Immutable   bool              `json:"immutable,omitempty"`
}

func encodeMeta(obj *Object) ([]byte, error) {
	return json.Marshal(metaJSON{obj.Kind, obj.ResourceVersion, obj.Labels, obj.Annotations, obj.Type, obj.Immutable})
}

// decodeMeta returns an object without data. If text is not metadata, the files
// were put there by somebody else, and the object has no owner mark.
func decodeMeta(text []byte, ref Ref) *Object {
	var meta metaJSON
	if json.Unmarshal(text, &meta) != nil || meta.Version == "" {
		meta = metaJSON{Kind: ref.Kind, Version: "1"}
	}
	obj := &Object{Kind: meta.Kind, Type: meta.Type, Immutable: meta.Immutable}
	obj.Namespace, obj.Name, obj.ResourceVersion = ref.Namespace, ref.Name, meta.Version
	obj.Labels, obj.Annotations = meta.Labels, meta.Annotations
	return obj
}

func readObject(path string, ref Ref) (*Object, error) {
	files, err := atomicdir.Read(path)
	if err != nil {
		return nil, err
	}
	obj := decodeMeta(files[metaFile], ref)
	obj.Data = map[string][]byte{}
	for name, content := range files {
		if !strings.HasPrefix(name, ".") {
			obj.Data[name] = content
		}
	}
	return obj, nil
}

func writeObject(path string, obj *Object) error {
	meta, err := encodeMeta(obj)
	if err != nil {
		return err
	}
	files := map[string][]byte{metaFile: meta}
	maps.Copy(files, obj.Data)
	if err := hideStrays(path, files); err != nil {
		return err
	}
	if err := atomicdir.Write(path, files, fileMode); err != nil {
		return err
	}
	if err := os.Remove(sibling(path, "deleted")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// hideStrays gives a dot to each file that somebody else put among an object's.
// Left as it is, it would read as a key that no write can remove.
func hideStrays(path string, wanted map[string][]byte) error {
	entries, _ := os.ReadDir(path) // if this matters, the write fails too
	for _, entry := range entries {
		name := entry.Name()
		if _, ok := wanted[name]; ok || entry.IsDir() || strings.HasPrefix(name, ".") || atomicdir.Wrote(path, name) {
			continue
		}
		if err := os.Rename(filepath.Join(path, name), sibling(filepath.Join(path, name), "stray-"+rand.Text()[:8])); err != nil {
			return err
		}
	}
	return nil
}

// deleteObject leaves a tombstone, through which a process that polls learns
// the object's last metadata, as one that watches Kubernetes would.
func deleteObject(path string, obj *Object) error {
	meta, err := encodeMeta(obj)
	if err != nil {
		return err
	}
	if err := os.WriteFile(sibling(path, "deleted"), meta, fileMode); err != nil {
		return err
	}
	return atomicdir.Remove(path)
}

func readTombstone(path string, ref Ref) (*Object, error) {
	text, err := os.ReadFile(sibling(path, "deleted"))
	if err != nil {
		return nil, err
	}
	return decodeMeta(text, ref), nil
}

// sibling returns the path of a hidden file that goes with an object.
func sibling(path, purpose string) string {
	return filepath.Join(filepath.Dir(path), fmt.Sprintf(".%s.%s", filepath.Base(path), purpose))
}
