package object

// Authorship says who made a commit, and what for. It is zero for a source that has no commits.
type Authorship struct {
	Author  string `json:"author,omitempty"`
	Subject string `json:"subject,omitempty"`
}
