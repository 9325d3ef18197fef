package web

// NoMatch is the error of a server that has answered, but has no such chart, version or ref. Any other client would fail too.
type NoMatch string

func (n NoMatch) Error() string { return string(n) }
