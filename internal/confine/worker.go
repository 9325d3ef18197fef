package confine

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// Parent is the program that started a worker, as the worker sees it. It is not safe for concurrent use.
type Parent[Question, Answer any] struct {
	send    func(Question)
	answers chan Answer
	// stepBegan is the processor time at the last call of Progress.
	stepBegan atomic.Int64
}

// Ask returns the program's answer.
func (p *Parent[Question, Answer]) Ask(question Question) Answer {
	p.send(question)
	return <-p.answers
}

// Progress begins a new step.
func (p *Parent[Question, Answer]) Progress() { p.stepBegan.Store(int64(processorTime())) }

// Serve does the work and exits, if the process was started for that. Call it from init, so that any program that
// links the work can be its own worker.
func (w *Work[Task, Result, Question, Answer]) Serve() {
	if os.Getenv(workerKey) != w.Name {
		return
	}
	sender, receiver := encoding.NewEncoder(os.Stdout), decoding.NewDecoder(os.Stdin)
	parent := &Parent[Question, Answer]{answers: make(chan Answer)}
	parent.send = func(question Question) { exitOn(sender.Encode(message[Result, Question]{Question: &question})) }
	go w.Limits.enforce(&parent.stepBegan)
	var task Task
	exitOn(receiver.Decode(&task))
	go parent.receive(receiver)
	exitOn(sender.Encode(message[Result, Question]{Result: new(w.Do(task, parent))}))
	os.Exit(0)
}

// receive also ends the worker when the program has died, which closes the pipe.
func (p *Parent[Question, Answer]) receive(receiver *cbor.Decoder) {
	for {
		var answer Answer
		exitOn(receiver.Decode(&answer))
		p.answers <- answer
	}
}

func exitOn(err error) {
	if err != nil {
		os.Exit(1)
	}
}

// enforce counts processor time, so that neither a slow server nor a throttled container makes work fail.
func (l Limits) enforce(stepBegan *atomic.Int64) {
	// The collector works harder near the limit, so that garbage alone does not reach it.
	debug.SetMemoryLimit(l.Memory * 3 / 4)
	debug.SetGCPercent(200)
	debug.SetMaxStack(int(l.Memory / 4))
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	for range time.Tick(10 * time.Millisecond) {
		metrics.Read(memory)
		if int64(memory[0].Value.Uint64()-memory[1].Value.Uint64()) > l.Memory {
			os.Exit(exitMemory)
		}
		if used := processorTime(); used > l.Total || used-time.Duration(stepBegan.Load()) > l.Step {
			os.Exit(exitTime)
		}
	}
}
