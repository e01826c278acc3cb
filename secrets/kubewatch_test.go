package secrets_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
)

const emptyList = `{"apiVersion": "v1", "kind": "SecretList", "metadata": {"resourceVersion": "1"}}`

// A script answers in the API server's place, for faults that take minutes to play out.
type script func(*http.Request) (code int, body string)

func (s script) RoundTrip(req *http.Request) (*http.Response, error) {
	code, body := s(req)
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// A listTimer notes when the list began.
type listTimer struct{ began time.Time }

func (l *listTimer) Listed(_ []*secrets.Object, began time.Time) { l.began = began }
func (*listTimer) Changed(*secrets.Object)                       {}
func (*listTimer) Deleted(*secrets.Object)                       {}

func TestAWatchResumesWhereItWasThroughThirtyRefusalsInARow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from []string
		store := must(secrets.NewKube(&rest.Config{Transport: script(func(req *http.Request) (int, string) {
			time.Sleep(2 * time.Second)
			query := req.URL.Query()
			if !query.Has("watch") {
				if query.Has("resourceVersion") {
					t.Error("the list may come from a stale cache")
				}
				return http.StatusOK, emptyList
			}
			switch from = append(from, query.Get("resourceVersion")); {
			case len(from) <= 30:
				return http.StatusTooManyRequests, ""
			case len(from) == 31:
				return http.StatusOK, `{"type": "BOOKMARK", "object": {"apiVersion": "v1", "kind": "Secret", "metadata": {"resourceVersion": "2"}}}`
			case len(from) < 100:
				return http.StatusInternalServerError, ""
			}
			return http.StatusForbidden, ""
		})}))
		start, w := time.Now(), new(listTimer)
		err := store.Watch(t.Context(), secrets.Ref{Kind: secrets.KindSecret}, w)
		if want := append(slices.Repeat([]string{"1"}, 31), slices.Repeat([]string{"2"}, 31)...); !errors.Is(err, api.ErrUnavailable) || !slices.Equal(from, want) {
			t.Errorf("it watched from %v, want %v, and ended with %v", from, want, err)
		}
		if !w.began.Equal(start) {
			t.Errorf("the list is dated %s after it was asked for", w.began.Sub(start))
		}
	})
}

func TestAWatchThatClosesAtOnceIsNotResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		store := must(secrets.NewKube(&rest.Config{Transport: script(func(*http.Request) (int, string) {
			switch requests++; requests {
			case 1:
				return http.StatusOK, emptyList
			case 2:
				return http.StatusOK, ""
			}
			return http.StatusForbidden, ""
		})}))
		if err := store.Watch(t.Context(), secrets.Ref{Kind: secrets.KindSecret}, new(listTimer)); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("after %d requests it ended with %v", requests, err)
		}
	})
}
