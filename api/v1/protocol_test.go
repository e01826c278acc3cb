package rotorcav1_test

import (
	"regexp"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	rotorcav1 "github.com/rotorca/rotorca/api/v1"
)

func TestNoMessageHasAFieldForAKey(t *testing.T) {
	suspect := regexp.MustCompile(`key|private|password|pkcs12|data`)
	messages := rotorcav1.File_rotorca_proto.Messages()
	for i := range messages.Len() {
		fields := messages.Get(i).Fields()
		for j := range fields.Len() {
			field := fields.Get(j)
			opaque := field.Kind() == protoreflect.BytesKind && field.Name() != "csr" || field.IsMap()
			if opaque || suspect.MatchString(string(field.Name())) {
				t.Errorf("%s could carry a private key", field.FullName())
			}
		}
	}
}
