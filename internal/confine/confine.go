// Package confine does work in a process of its own, within limits on processor time and memory. Go can neither stop a
// goroutine nor bound what one allocates, and a stack overflow ends the whole program.
package confine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// workerKey is the environment variable that tells a process which work it was started for.
const workerKey = "TRUEUP_WORKER"

// The exit statuses of a worker that has reached a limit.
const (
	exitTime = iota + 70
	exitMemory
)

// The errors of work that was ended.
var (
	ErrTime   = errors.New("it takes too long")
	ErrMemory = errors.New("it takes too much memory")
)

// Limits are what a worker may use.
type Limits struct {
	// Step is the processor time between two calls of Parent.Progress, and Total that of the whole work.
	Step, Total time.Duration
	Memory      int64
}

// Work turns a Task into a Result. Meanwhile it may put a Question to the program, and gets an Answer.
type Work[Task, Result, Question, Answer any] struct {
	Name   string
	Limits Limits
	Do     func(Task, *Parent[Question, Answer]) Result
}

// message is what a worker sends. It has one of its fields.
type message[Result, Question any] struct {
	Result   *Result
	Question *Question
}

// CBOR keeps what JSON loses: whether a number is whole, and text that is not UTF-8.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	decoding, _ = cbor.DecOptions{
		DefaultMapType: reflect.TypeFor[map[string]any](), IntDec: cbor.IntDecConvertSignedOrBigInt, UTF8: cbor.UTF8DecodeInvalid,
		MaxNestedLevels: 20_000, MaxArrayElements: 1 << 26, MaxMapPairs: 1 << 26,
	}.DecMode()
)

// slots bounds the workers of a program, and so the memory that they take together.
var slots = make(chan struct{}, runtime.GOMAXPROCS(0))

// Run starts a worker, and answers its questions. The worker is gone when Run returns.
func (w *Work[Task, Result, Question, Answer]) Run(ctx context.Context, task Task, answer func(Question) Answer) (*Result, error) {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	program, err := ownProgram()
	if err != nil {
		return nil, err
	}
	worker := exec.CommandContext(ctx, program)
	worker.Args = []string{os.Args[0], "(" + w.Name + ")"}
	worker.Env = append(os.Environ(), workerKey+"="+w.Name)
	var complaint head
	worker.Stderr = &complaint
	in, inErr := worker.StdinPipe()
	out, outErr := worker.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := worker.Start(); err != nil {
		return nil, err
	}
	result, err := w.converse(in, out, task, answer)
	if !errors.Is(err, io.EOF) { // Else it is ending by itself, and its status tells why.
		_ = worker.Process.Kill()
	}
	_ = worker.Wait()
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, causeOfEnd(worker.ProcessState, complaint.text, err)
}

func (w *Work[Task, Result, Question, Answer]) converse(in io.Writer, out io.Reader, task Task, answer func(Question) Answer) (*Result, error) {
	sender, receiver := encoding.NewEncoder(in), decoding.NewDecoder(out)
	err := sender.Encode(task)
	for err == nil {
		var received message[Result, Question]
		if err := receiver.Decode(&received); err != nil || received.Question == nil {
			return received.Result, err
		}
		err = sender.Encode(answer(*received.Question))
	}
	return nil, err
}

// ownProgram names the running program. On Linux that holds even after its file was replaced.
func ownProgram() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// causeOfEnd quotes nothing that the worker printed, as a panic may hold a secret.
func causeOfEnd(state *os.ProcessState, complaint []byte, readErr error) error {
	switch {
	case state.ExitCode() == exitTime:
		return ErrTime
	case state.ExitCode() == exitMemory, bytes.Contains(complaint, []byte("stack exceeds")), bytes.Contains(complaint, []byte("out of memory")):
		return ErrMemory
	}
	return fmt.Errorf("its process ended early (%s): %w", state, readErr)
}

// head keeps the start of a stream.
type head struct{ text []byte }

func (h *head) Write(data []byte) (int, error) {
	const most = 4 << 10
	h.text = append(h.text, data[:min(len(data), most-len(h.text))]...)
	return len(data), nil
}
