package server

import (
	"context"
	"fmt"
	"strconv"

	"github.com/rotorca/rotorca/api"
	"github.com/rotorca/rotorca/internal/review"
	"github.com/rotorca/rotorca/secrets"
)

const (
	// fallbackProfile is what an empty profile means if there are several.
	fallbackProfile = "runner"
	// anyProfile is how an account remembers the calls that name none.
	anyProfile = "*"
)

// A grant is the verb use on a profile in a namespace, or in all if that is "".
type grant struct{ namespace, profile string }

func (s *Server) holds(ctx context.Context, c *caller, g grant) (bool, error) {
	if c.socket {
		return true, nil
	}
	return s.reviewer.Allowed(ctx, c.user, review.Access{
		Verb: "use", Group: "rotorca.io", Resource: "profiles", Name: g.profile, Namespace: g.namespace,
	})
}

// home returns the grant that only the installation's administrator can give.
func (s *Server) home(profile string) grant {
	return grant{s.rotator.Installation().Namespace, profile}
}

// state returns the CA's state, and waits for the first unless something stands in the way.
func (s *Server) state(ctx context.Context) (*secrets.State, error) {
	for {
		state, changed := s.rotator.State()
		if state != nil {
			return state, nil
		}
		if _, err := s.rotator.ValidateCA(ctx); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// authorize returns req with its profile named, so that what was allowed is what
// is done. A refusal reads the same whether or not the profile and the namespace
// exist, and does not say what an empty profile means.
func (s *Server) authorize(ctx context.Context, c *caller, req api.Request) (api.Request, error) {
	if err := req.Validate(); err != nil {
		return req, err
	}
	asked := req.Profile
	if asked == "" {
		state, err := s.state(ctx)
		if err != nil {
			return req, err
		}
		req.Profile = fallbackProfile
		if p, err := state.Profile(""); err == nil {
			req.Profile = p.Name
		}
	}
	if err := s.authorizeProfile(ctx, c, req.Profile, asked); err != nil {
		return req, err
	}
	if ok, err := s.holds(ctx, c, grant{req.Namespace, req.Profile}); !ok {
		return req, denial(c, asked, "namespace "+strconv.Quote(req.Namespace), err)
	}
	return req, nil
}

// authorizeProfile checks the grant in the installation's namespace. It comes
// first, so that a stranger cannot have a review made for each namespace.
func (s *Server) authorizeProfile(ctx context.Context, c *caller, profile, asked string) error {
	if c.socket {
		return nil
	}
	if err := c.account.mayAsk(profile); err != nil {
		return err
	}
	home := s.home(profile)
	ok, err := s.holds(ctx, c, home)
	if err == nil {
		c.account.noteDecision(profile, ok)
	}
	if !ok {
		return denial(c, asked, "rotorca's own namespace "+strconv.Quote(home.namespace), err)
	}
	c.connection.claim(&c.account.name)
	return nil
}

// denial explains a grant that is not held, unless its review failed.
func denial(c *caller, asked, where string, failure error) error {
	if failure != nil {
		return failure
	}
	what := "the default profile"
	if asked != "" {
		what = "profile " + strconv.Quote(asked)
	}
	return fmt.Errorf("%w: %s may not use %s: it lacks the verb use on profiles.rotorca.io in %s", api.ErrPermissionDenied, c.account.name, what, where)
}

// authorizeAny admits a caller that may use some profile, and says which.
func (s *Server) authorizeAny(ctx context.Context, c *caller) (grant, error) {
	state, err := s.state(ctx)
	if err != nil {
		return grant{}, err
	}
	if err := c.account.mayAsk(anyProfile); err != nil && !c.socket {
		return grant{}, err
	}
	for _, p := range state.Profiles {
		if ok, err := s.holds(ctx, c, s.home(p.Name)); err != nil {
			return grant{}, err
		} else if ok {
			c.account.noteDecision(anyProfile, true)
			c.connection.claim(&c.account.name)
			return s.home(p.Name), nil
		}
	}
	c.account.noteDecision(anyProfile, false)
	return grant{}, fmt.Errorf("%w: %s may use no profile: it lacks the verb use on profiles.rotorca.io in rotorca's own namespace %q",
		api.ErrPermissionDenied, c.account.name, s.rotator.Installation().Namespace)
}
