package rig

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
)

// Request is one request in the audit log.
type Request struct {
	Verb       string
	RequestURI string
	User       struct{ Username string }
	ObjectRef  struct{ Resource, Name string }
}

// IsWrite reports whether the request could change anything.
func (r Request) IsWrite() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && !strings.Contains(r.RequestURI, "dryRun=All")
}

func (r Request) String() string { return r.Verb + " " + r.RequestURI }

type auditLog struct {
	path   string
	mu     sync.Mutex
	offset int64
	byUser map[string][]Request
}

// Requests returns all that a user has asked so far. The server logs a request before it answers.
func (p *Plane) Requests(user User) ([]Request, error) {
	log := &p.audit
	log.mu.Lock()
	defer log.mu.Unlock()
	file, err := os.Open(log.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(log.offset, io.SeekStart); err != nil {
		return nil, err
	}
	if log.byUser == nil {
		log.byUser = map[string][]Request{}
	}
	for reader := bufio.NewReader(file); ; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return slices.Clip(log.byUser[user.Name]), nil
		}
		var request Request
		if err := errors.Join(err, json.Unmarshal(line, &request)); err != nil {
			return nil, err
		}
		log.offset += int64(len(line))
		log.byUser[request.User.Username] = append(log.byUser[request.User.Username], request)
	}
}
