package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// cost runs do, and says how long that took and where the time went.
func (r *running) cost(do func()) string {
	before := len(must(r.plane.Requests(r.user)))
	ours, servers, began := cpuTime(r.process.PID()), cpuTime(r.plane.PIDs()...), time.Now()
	do()
	took := time.Since(began)
	ours, servers = cpuTime(r.process.PID())-ours, cpuTime(r.plane.PIDs()...)-servers
	var reads, events, others int
	for _, request := range must(r.plane.Requests(r.user))[before:] {
		switch {
		case request.ObjectRef.Resource == "events":
			events++
		case request.Verb == "get" || request.Verb == "list":
			reads++
		default:
			others++
		}
	}
	return fmt.Sprintf("%.2f s, with %d dry runs and writes, %d reads and %d Events; CPU: trueup %.2f s, the servers %.2f s",
		took.Seconds(), others, reads, events, ours.Seconds(), servers.Seconds())
}

// cpuTime returns what these processes have used so far. It leaves out one that has ended.
func cpuTime(pids ...int) (used time.Duration) {
	const tick, userField = 10 * time.Millisecond, 13
	for _, pid := range pids {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
			for _, ticks := range strings.Fields(string(stat))[userField : userField+2] {
				used += time.Duration(must(strconv.Atoi(ticks))) * tick
			}
		}
	}
	return used
}

func (r *running) memory() string {
	pid := r.process.PID()
	return fmt.Sprintf("%d MiB resident, of which %d MiB are pages of the program's file", mebibytes(pid, "VmHWM"), mebibytes(pid, "RssFile"))
}

// mebibytes returns a line of a process's status, or 0 where there is none.
func mebibytes(pid int, name string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	found := regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(status)
	if found == nil {
		return 0
	}
	return must(strconv.Atoi(string(found[1]))) >> 10
}
