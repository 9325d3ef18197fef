package output

import (
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// progressAfter keeps the line from flickering in a short pass.
	progressAfter   = 500 * time.Millisecond
	progressRefresh = 100 * time.Millisecond
	clearLine       = "\r\x1b[K"
)

// Progress is a terminal with a progress line, which gives way to whatever else is written.
type Progress struct {
	mu      sync.Mutex
	out     io.Writer
	next    time.Time
	showing bool
}

// NewProgress starts the clock.
func NewProgress(terminal io.Writer) *Progress {
	return &Progress{out: terminal, next: time.Now().Add(progressAfter)}
}

// Update shows how far a phase has come.
func (p *Progress) Update(phase string, done, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); now.After(p.next) {
		p.next, p.showing = now.Add(progressRefresh), true
		_, _ = fmt.Fprintf(p.out, "%s%s %d/%d", clearLine, phase, done, total)
	}
}

// Write clears the line first. With no data it only clears it.
func (p *Progress) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.showing {
		p.showing = false
		_, _ = io.WriteString(p.out, clearLine)
	}
	return p.out.Write(data)
}
