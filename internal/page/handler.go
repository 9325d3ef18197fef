package page

import (
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

// siteLife lets many viewers share the work of one look at the sets.
const siteLife = 250 * time.Millisecond

// Handler serves the page. look reports false while this replica stands by.
func Handler(look func() (Overview, bool)) http.Handler {
	return gzhttp.GzipHandler(&handler{look: look})
}

type handler struct {
	look func() (Overview, bool)

	mu     sync.Mutex
	site   *site
	madeAt time.Time
}

// current returns nil while the replica stands by.
func (h *handler) current() *site {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.madeAt) > siteLife {
		h.site = nil
		if o, isActive := h.look(); isActive {
			h.site = newSite(o, true)
		}
		h.madeAt = time.Now()
	}
	return h.site
}

func (h *handler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	d, code := answer(h.current(), request.URL.Query())
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", policy+"; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_ = d.write(w) // The viewer has gone.
}

// answer has every view at the one path, so that the page works under any prefix of a proxy.
func answer(s *site, query url.Values) (d document, code int) {
	if s == nil {
		d = document{site: newSite(Overview{Time: time.Now()}, true), Title: "Standing by"}
		d.Notice = "This replica stands by, and only the one that holds the Lease knows how the sets stand. This page keeps asking."
		return d, http.StatusServiceUnavailable
	}
	d = document{site: s, View: query.Get("view"), Query: query.Get("q")}
	skip, _ := strconv.Atoi(query.Get("skip")) // What is no number skips nothing.
	switch set := s.byKey[query.Get("set")]; {
	case set != nil:
		d.View, d.Title, d.Details = "", set.Name+": "+set.State.Word, []detail{s.detail(set)}
	case query.Has("set"):
		d.View, d.Title, d.Notice = "", "No such set", "This daemon has no set "+query.Get("set")+". It may have been renamed or removed."
		return d, http.StatusNotFound
	case d.View == changesView:
		d.Title, d.Changes = "Changes", s.timeline(changesView, d.Query, skip)
	case d.View == editsView:
		d.Title, d.Edits = "Hand edits", s.timeline(editsView, d.Query, skip)
	default:
		d.View, d.Title, d.Sets = setsName, s.headline(), s.list(d.Query)
	}
	return d, http.StatusOK
}
