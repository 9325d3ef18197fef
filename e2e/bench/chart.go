package main

import (
	"flag"
	"fmt"
	"path/filepath"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

var (
	chartDir    = flag.String("chart", "", "for the part chart: its folder, with its dependencies")
	chartValues = flag.String("values", "", "for the part chart: a values file that turns its hooks off, as no Pod can run here")
)

// chart times a run that changes nothing, beside helm upgrade.
func (b *bench) chart() {
	helm := must(rig.Program("helm"))
	for _, contestant := range [][]string{
		{*binary, "--source", *chartDir, "--name=bench", "--once", "--values", *chartValues},
		{helm, "upgrade", "--install", "bench", *chartDir, "--values", *chartValues},
	} {
		b.start(0)
		run := func() { must(rig.Run(b.command(contestant[0], contestant[1:]...))) }
		first := b.measure(run)
		var again []sample
		for range *runs {
			again = append(again, b.measure(run))
		}
		fmt.Printf("- `%s`: first deploy %s; nothing changed %s\n", filepath.Base(contestant[0]), first, median(again))
	}
}
