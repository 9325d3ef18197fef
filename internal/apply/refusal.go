package apply

import "github.com/trueup-gitops/trueup/internal/apierror"

// isRefusal reports whether validation or admission judged the resulting object, so that another result might pass.
func isRefusal(err error) bool { return apierror.Is(err, apierror.Refused, apierror.Immutable) }

func isImmutable(err error) bool { return apierror.Is(err, apierror.Immutable) }

// provesImmutable is the stricter test before anything is deleted: validation must name the field. A policy that
// says "cannot be modified" during a change freeze is no reason to recreate.
func provesImmutable(err error) bool { return isImmutable(err) && len(apierror.Of(err).Frozen) > 0 }
