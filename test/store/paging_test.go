package store_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

var lists = cluster.Request{Verb: "list"}

// A shelf is a namespace of five Secrets, which its store is sent two at a time.
type shelf struct {
	cluster.Tap
	store *secrets.Kube
	match secrets.Ref
	names []string
}

// newShelf calls turning before each page but the first is asked for.
func newShelf(t *testing.T, turning func(*shelf)) *shelf {
	c := cluster.Shared(t)
	s := &shelf{match: secrets.Ref{Kind: secrets.KindSecret, Namespace: c.Namespace(t, "paged")}}
	s.store = open(t, s.Wrap(c.Config()))
	for i := range 5 {
		obj, err := s.put(t, fmt.Sprint("p", i))
		cluster.Must(t, err)
		s.names = append(s.names, obj.Name)
	}
	s.Intercept(lists, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		query := req.URL.Query()
		if !query.Has("limit") {
			t.Error("a list has no limit")
		}
		if query.Has("continue") {
			turning(s)
		}
		query.Set("limit", "2")
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
		return next.RoundTrip(req)
	})
	return s
}

func (s *shelf) put(t *testing.T, profile string) (*secrets.Object, error) {
	return s.store.Put(t.Context(), installation.Object(installation.Secret(s.match.Namespace, profile), nil, nil))
}

// A nameWatcher passes on the names of what it is told.
type nameWatcher struct {
	listed  chan []string
	changed chan string
}

func (w nameWatcher) Listed(objects []*secrets.Object, _ time.Time) {
	var names []string
	for _, obj := range objects {
		names = append(names, obj.Name)
	}
	w.listed <- names
}
func (w nameWatcher) Changed(obj *secrets.Object) { w.changed <- obj.Name }
func (w nameWatcher) Deleted(*secrets.Object)     {}

func TestAWatchMissesNothingBetweenPages(t *testing.T) {
	var once sync.Once
	s := newShelf(t, func(s *shelf) {
		once.Do(func() {
			// It sorts into the page that has been read.
			if _, err := s.put(t, "a-latecomer"); err != nil {
				t.Error(err)
			}
		})
	})
	w := nameWatcher{make(chan []string, 1), make(chan string, 8)}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() { _ = s.store.Watch(t.Context(), s.match, w) })

	if got := cluster.Receive(t, w.listed); !slices.Equal(got, s.names) || s.Count(lists) != 3 {
		t.Errorf("listed %v in %d pages, want %v in 3", got, s.Count(lists), s.names)
	}
	if got := cluster.Receive(t, w.changed); got != "rotorca-a-latecomer" {
		t.Errorf("the first change is of %s", got)
	}
}

func TestAListThatLosesAPageGivesNothing(t *testing.T) {
	s := newShelf(t, func(s *shelf) { s.Refuse(lists, apierrors.NewResourceExpired("the continue token is too old")) })
	if objects, err := s.store.List(t.Context(), s.match); objects != nil || !errors.Is(err, api.ErrUnavailable) || s.Count(lists) != 3 {
		t.Errorf("got %d Secrets from %d requests, and error %v", len(objects), s.Count(lists), err)
	}
}
