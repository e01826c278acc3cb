// Package review asks the API server who holds a token and what they may do.
//
// It denies by default and fails closed. Answers are cached, and identical
// questions share one review. Errors wrap an [api.Reason] and never hold a token.
package review

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/rotorca/rotorca/api"
)

const (
	defaultCacheTime = 30 * time.Second
	refusalCacheTime = 5 * time.Second
	// failureCacheTime keeps callers' retries off an API server that is in trouble.
	failureCacheTime = 250 * time.Millisecond

	maxTokenSize = 16 << 10
	maxTokens    = 8192
	maxDecisions = 65536
)

// Options adjust a [Reviewer].
type Options struct {
	// Audience is what a token must be meant for. Empty means the API server.
	Audience string
	// CacheTime is how long a yes is remembered. Zero means 30 seconds. A no is
	// remembered for five seconds, or for CacheTime if that is less.
	CacheTime time.Duration
}

// A Reviewer makes TokenReviews and SubjectAccessReviews.
type Reviewer struct {
	tokenReviews  authentication.TokenReviewInterface
	accessReviews authorization.SubjectAccessReviewInterface
	audience      string
	yesFor, noFor time.Duration

	users     *memo[digest, *User]
	accepted  *recent[digest, struct{}] // tokens that passed their last review
	strangers *throttle
	decisions *memo[question, bool]
}

type digest [sha256.Size]byte

type question struct {
	user   digest
	access Access
}

// New returns a Reviewer whose account may create both kinds of review.
func New(config *rest.Config, opts Options) (*Reviewer, error) {
	config = rest.CopyConfig(config)
	// One queue for all reviews would let any caller delay every other.
	config.QPS, config.RateLimiter = -1, nil
	authn, err := authentication.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make the TokenReview client: %w", err)
	}
	authz, err := authorization.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make the SubjectAccessReview client: %w", err)
	}
	return newReviewer(authn.TokenReviews(), authz.SubjectAccessReviews(), opts), nil
}

func newReviewer(tokens authentication.TokenReviewInterface, access authorization.SubjectAccessReviewInterface, opts Options) *Reviewer {
	yesFor := cmp.Or(opts.CacheTime, defaultCacheTime)
	return &Reviewer{
		tokenReviews: tokens, accessReviews: access, audience: opts.Audience,
		yesFor: yesFor, noFor: min(yesFor, refusalCacheTime),
		users:     newMemo[digest, *User](maxTokens),
		accepted:  newRecent[digest, struct{}](maxTokens),
		strangers: newThrottle(),
		decisions: newMemo[question, bool](maxDecisions),
	}
}

// A User is the holder of a token.
type User struct {
	info   authenticationv1.UserInfo
	digest digest // of everything that an authorizer may look at
}

// Name returns the user's name, such as system:serviceaccount:NAMESPACE:NAME.
func (u *User) Name() string { return u.info.Username }

// Authenticate returns the holder of a token that came from the network address
// source. Reviews of tokens that have not been accepted before are rationed, and
// beyond the ration the error is [api.ErrRateLimited].
func (r *Reviewer) Authenticate(ctx context.Context, token, source string) (*User, error) {
	switch {
	case token == "":
		return nil, fmt.Errorf(`%w: the token is missing: send "authorization: Bearer TOKEN"`, api.ErrUnauthenticated)
	case len(token) > maxTokenSize:
		return nil, fmt.Errorf("%w: the token has %d bytes, and the limit is %d", api.ErrUnauthenticated, len(token), maxTokenSize)
	}
	key := digest(sha256.Sum256([]byte(token)))
	admit := func() error {
		if _, known := r.accepted.get(key); known {
			return nil
		}
		return r.strangers.admit(source, claimsOf(token).plausible(r.audience))
	}
	return r.users.get(ctx, key, admit, func(ctx context.Context) (*User, time.Duration, error) {
		user, err := r.reviewToken(ctx, token)
		switch api.ReasonOf(err) {
		case "":
			r.accepted.put(key, struct{}{})
			r.strangers.vouchFor(source)
			return user, claimsOf(token).shorten(r.yesFor), nil
		case api.ErrUnauthenticated:
			r.accepted.remove(key)
			return nil, r.noFor, err
		default:
			return nil, failureCacheTime, err
		}
	})
}

func (r *Reviewer) reviewToken(ctx context.Context, token string) (*User, error) {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if r.audience != "" {
		review.Spec.Audiences = []string{r.audience}
	}
	review, err := r.tokenReviews.Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("%w: the TokenReview failed: %s", api.ErrUnavailable, redact(err.Error(), token))
	}
	status := review.Status
	switch {
	case !status.Authenticated:
		return nil, fmt.Errorf("%w: the API server refused the token: %s", api.ErrUnauthenticated, redact(cmp.Or(status.Error, "it is not valid"), token))
	case r.audience != "" && !slices.Contains(status.Audiences, r.audience):
		// An authenticator that knows nothing of audiences says yes to any.
		return nil, fmt.Errorf("%w: the token is not for the audience %q", api.ErrUnauthenticated, r.audience)
	}
	info, _ := json.Marshal(status.User) // strings cannot fail
	return &User{info: status.User, digest: sha256.Sum256(info)}, nil
}

// redact takes the token out of what an authenticator said about it. One of a
// few characters is no secret, and may be part of any word.
func redact(text, token string) string {
	if len(token) < 8 {
		return text
	}
	return strings.ReplaceAll(text, token, "[token]")
}

// An Access is a verb on a resource or, if Path is set, on a non-resource URL.
type Access struct {
	Verb                  string
	Group, Resource, Name string
	// Namespace is empty for all namespaces.
	Namespace string
	Path      string
}

// Allowed reports whether the user has the access. An error means that nobody
// knows, and comes with false. The caller bounds how often a user may ask.
func (r *Reviewer) Allowed(ctx context.Context, user *User, access Access) (bool, error) {
	admit := func() error { return nil }
	return r.decisions.get(ctx, question{user.digest, access}, admit, func(ctx context.Context) (bool, time.Duration, error) {
		review, err := r.accessReviews.Create(ctx, accessReview(user.info, access), metav1.CreateOptions{})
		switch {
		case err != nil:
			// Not wrapped: a Forbidden here is about rotorca, and a caller would take it for its own.
			return false, failureCacheTime, fmt.Errorf("%w: the SubjectAccessReview failed: %s", api.ErrUnavailable, err.Error())
		case review.Status.Allowed && !review.Status.Denied:
			return true, r.yesFor, nil
		default:
			return false, r.noFor, nil
		}
	})
}

func accessReview(user authenticationv1.UserInfo, access Access) *authorizationv1.SubjectAccessReview {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if access.Path != "" {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: access.Verb, Path: access.Path}
	} else {
		spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: access.Verb, Group: access.Group, Resource: access.Resource, Name: access.Name, Namespace: access.Namespace,
		}
	}
	return &authorizationv1.SubjectAccessReview{Spec: spec}
}
