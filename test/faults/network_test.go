package faults

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/ca"
	"github.com/rotorca/rotorca/secrets"
	"github.com/rotorca/rotorca/test/internal/cluster"
)

var (
	anyWatch   = cluster.Request{Verb: "watch"}
	overloaded = apierrors.NewTooManyRequests("injected", 1)
)

func loseAnswers(w *world) {
	w.workDespite(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if resp, err := next.RoundTrip(req); err == nil {
			_ = resp.Body.Close()
		}
		return nil, errCut
	})
}

func answer429(w *world) {
	w.checkRetryAfter()
	w.workDespite(answer(overloaded))
}

// checkRetryAfter refuses a repair as the API server's flow control does, with
// the delay in a header alone. That replica must not try again any sooner.
func (w *world) checkRetryAfter() {
	const seconds = 3
	defer each(w.running, func(r *replica) func() {
		var refusedAt atomic.Pointer[time.Time]
		return r.tap.Intercept(cluster.Request{Verb: "create", Namespace: w.idle}, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if refusedAt.CompareAndSwap(nil, new(time.Now())) {
				resp := respond(req, http.StatusTooManyRequests, []byte("Too many requests, please try again later.\n"))
				resp.Header = http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Retry-After": {strconv.Itoa(seconds)}}
				return resp, nil
			}
			if waited := time.Since(*refusedAt.Load()); waited < seconds*time.Second {
				w.ledger.object(backsOff, "%s was told to wait %ds, and wrote after %s", r, seconds, waited)
			}
			return next.RoundTrip(req)
		})
	})()
	w.remove(w.secret(w.idle))
	cluster.Eventually(w.t, w.settled)
}

func answer500(w *world) { w.workDespite(answer(apierrors.NewInternalError(errors.New("injected")))) }

func answer(refusal *apierrors.StatusError) cluster.Interceptor {
	status := refusal.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		body, err := json.Marshal(status)
		return respond(req, int(status.Code), body), err
	}
}

func respond(req *http.Request, status int, body []byte) *http.Response {
	return &http.Response{
		StatusCode: status, Request: req,
		Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body)),
	}
}

// workDespite spoils the first request of each kind for each object, and a quarter
// of the rest, until a repair and a rotation are done or half a minute has passed.
func (w *world) workDespite(spoil cluster.Interceptor) {
	w.t.Helper()
	var mu sync.Mutex
	began := time.Now()
	dice, seen := rand.New(rand.NewPCG(w.dice.Uint64(), 0)), map[string]bool{}
	defer w.intercept(cluster.Request{}, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		mu.Lock()
		kind := req.Method + req.URL.Path
		spoilt := !seen[kind] || dice.IntN(4) == 0
		seen[kind] = true
		mu.Unlock()
		if spoilt && time.Since(began) < promptly {
			return spoil(req, next)
		}
		return next.RoundTrip(req)
	})()
	w.remove(w.secret(w.idle))
	w.rotate(ca.Rotate)
}

func (w *world) stall() (cut func()) {
	return each(w.running, func(r *replica) func() { return r.watches.stall() })
}

// stallWatches leaves it to the replicas to notice, which takes up to 35 seconds.
func stallWatches(w *world) {
	defer w.stall()()
	w.remove(w.secret(w.idle))
	w.request(ca.Rotate)
	w.within(35*time.Second+promptly, w.settled)
}

// expireWatches has the replicas miss a deletion and a request, and then tells
// them that the version to resume from is forgotten. A young API server forgets none.
func expireWatches(w *world) {
	cut := w.stall()
	w.audit() // which forgets the requests so far
	w.remove(w.secret(w.idle))
	w.request(ca.Rotate)
	time.Sleep(time.Second) // a watch that ends sooner is not resumed at all
	defer w.intercept(anyWatch, func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		const event = `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure",
			"reason": "Expired", "code": 410, "message": "too old resource version"}}`
		return respond(req, http.StatusOK, []byte(event)), nil
	})()
	cut()
	w.within(promptly, w.settled)
	for _, r := range w.running {
		r.tap.Await(w.t, cluster.Request{Verb: "list", Name: w.secret("").Name})
	}
}

// releaseUnwatched releases a Secret while the leader's watch is down. Once that
// is resumed, the leader must learn that there is nothing to repair.
func releaseUnwatched(w *world) {
	t, follower := w.t, w.follower()
	relent := w.intercept(anyWatch, answer(overloaded))
	cut := w.stall()
	cluster.Must(t, follower.issuer.Release(t.Context(), api.Request{Namespace: w.idle}))
	time.Sleep(time.Second) // a watch that ends sooner is not resumed at all
	cut()
	time.Sleep(2 * time.Second)
	relent()
	cluster.Consistently(t, 3*time.Second, func() error {
		if _, err := w.store.Get(t.Context(), w.secret(w.idle)); !errors.Is(err, secrets.ErrNotFound) {
			return errors.Join(errors.New("the released Secret is back"), err)
		}
		return nil
	})
	w.ensure(w.idle)
}

// restartAPIServer keeps it down until the Lease is lost. Every replica must go
// on answering for what is already issued.
func restartAPIServer(w *world) {
	t := w.t
	w.quietly(func() {
		w.ledger.tamper(secrets.Ref{}, func() { w.cluster.StopAPIServer(t) }) // so no write's fate is unknown
		for _, r := range w.running {
			if _, err := r.issuer.Ensure(t.Context(), api.Request{Namespace: w.busy}); err != nil && w.lifetime > time.Minute {
				t.Fatalf("%s, in the outage: %v", r, err)
			}
		}
		cluster.Eventually(t, func() error {
			if leader, _ := w.findLeader(); leader != nil {
				return fmt.Errorf("%s still leads", leader)
			}
			return nil
		})
		w.cluster.StartAPIServer(t)
	})
	w.remove(w.secret(w.idle))
	w.rotate(ca.Rotate)
}
