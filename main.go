// Command trueup keeps a Kubernetes cluster true to the manifests in Git, an OCI artifact or a folder.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"github.com/trueup-gitops/trueup/config"
	"github.com/trueup-gitops/trueup/internal/command"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/process"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/telemetry"
	"github.com/trueup-gitops/trueup/reconcile"
)

// version is stamped in by the build.
var version string

const (
	exitMatches = 0
	exitDiffers = 1
	exitError   = 2
)

func main() {
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "trueup:", redact.Printable(err.Error()))
		status = exitError
	}
	os.Exit(status)
}

func run() (status int, err error) {
	klog.SetLogger(logr.Discard())                 // What client-go would log, trueup reports itself, with secrets masked.
	slog.SetDefault(slog.New(slog.DiscardHandler)) // Helm's warnings quote values.
	cfg, err := config.Parse(os.Args[1:], os.Getenv)
	switch {
	case err != nil:
		return exitError, err
	case cfg.Help != "":
		_, err = fmt.Print(cfg.Help)
		return exitMatches, err
	case cfg.Version:
		_, err = fmt.Println("trueup", buildVersion())
		return exitMatches, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)                            // A second signal ends the process at once.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // A closed pipe is then an error like any other.

	printer := output.Printer{Out: os.Stdout, Format: cfg.Output, Colour: isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""}
	if cfg.Command != "" {
		edited, err := command.Run(ctx, cfg, printer)
		if edited && cfg.ExitCode {
			return exitDiffers, err
		}
		return exitMatches, err
	}
	cfg.Reconcile.OmitCreatedContent = !printer.ShowsCreatedContent()
	if cfg.Once {
		return once(ctx, cfg, printer)
	}
	return exitMatches, serve(ctx, cfg, printer)
}

func once(ctx context.Context, cfg config.Config, printer output.Printer) (status int, err error) {
	process.AllowGarbage(process.OfSinglePass)
	var stderr io.Writer = &process.Stream{Out: os.Stderr}
	if isTerminal(os.Stderr) {
		width, _, _ := term.GetSize(int(os.Stderr.Fd())) // 0 means that it is not known.
		progress := output.NewProgress(os.Stderr, width)
		stderr = progress
		cfg.Reconcile.OnProgress = progress.Update
		cfg.Reconcile.OnWaiting = progress.Waiting
	}
	core := newLog(cfg, stderr)
	if isTerminal(os.Stderr) && cfg.LogEncoding == "" && cfg.LogLevel != "debug" {
		printer.Whole = isTerminal(os.Stdout) && cfg.Output == "text"
		core = output.Words{LevelEnabler: core, Out: stderr, SparesReport: printer.Whole}
		zap.New(core).Info("cluster " + redact.URLs(cfg.Reconcile.Cluster.Host))
	}
	cfg.Reconcile.Logger = newLogger(cfg, core)
	reconciler, err := reconcile.New(cfg.Reconcile)
	if err != nil {
		return exitError, err
	}
	reports, failure := reconciler.Once(ctx) // It has logged its errors.
	_, _ = stderr.Write(nil)                 // This clears the progress line.
	for _, report := range reports {
		if report.Differs() && cfg.ExitCode && (!cfg.ExitCodeSparesDrift || lacksSource(report)) {
			status = exitDiffers
		}
	}
	if failure != nil {
		status = exitError
	}
	if err := process.Await(ctx.Done(), func() error { return printer.Print(reports...) }); err != nil {
		return exitError, fmt.Errorf("the run has ended, but its report cannot be written: %w", err)
	}
	return status, nil
}

// lacksSource reports whether a change of the source has not been made.
func lacksSource(report reconcile.Report) bool {
	return (report.Pin != nil && report.Pin.Holds != "") || slices.ContainsFunc(report.Objects, func(o reconcile.Object) bool {
		return o.Cause == reconcile.CauseSource && (o.Action == reconcile.Paused || (report.DryRun && o.Action != reconcile.Skipped))
	})
}

func serve(ctx context.Context, cfg config.Config, printer output.Printer) error {
	process.AllowGarbage(process.OfDaemon)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	log := newLogger(cfg, newLog(cfg, &process.Stream{Out: os.Stderr}))
	printer.Out = &process.Stream{Out: printer.Out}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	cfg.Reconcile.Logger, cfg.Reconcile.Metrics = log, registry
	cfg.Reconcile.OnReport = printer.Feed(func(err error) { log.Error("cannot write the report", zap.Error(err)) })
	reconciler, err := reconcile.New(cfg.Reconcile)
	if err != nil {
		return err
	}
	if cfg.ListenAddr != "" {
		endpoints := telemetry.Endpoints{
			Metrics: registry, Ready: reconciler.Ready, Trigger: reconciler.Trigger, SecretFile: cfg.TriggerSecretFile, Log: log,
			Report: func(w io.Writer) error { return output.Printer{Out: w, Format: "json"}.Print(reconciler.Reports()...) },
		}
		if cfg.Web {
			endpoints.Page = reconciler.Page()
		}
		stop, err := telemetry.Serve(cfg.ListenAddr, endpoints)
		if err != nil {
			return err
		}
		defer stop()
	}
	go func() {
		for range hangups {
			reconciler.Trigger()
		}
	}()
	log.Info("starting", zap.String("version", buildVersion()), zap.String("cluster", redact.URLs(cfg.Reconcile.Cluster.Host)))
	return reconciler.Run(ctx)
}

func newLog(cfg config.Config, stderr io.Writer) zapcore.Core {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime, encoding.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(encoding)
	if cfg.LogEncoding == "console" || (cfg.LogEncoding == "" && isTerminal(os.Stderr)) {
		encoder = zapcore.NewConsoleEncoder(encoding)
	}
	level, _ := zapcore.ParseLevel(cfg.LogLevel) // config has checked it.
	return zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(redact.Escaping{Out: stderr})), level)
}

func newLogger(cfg config.Config, core zapcore.Core) *zap.Logger {
	log := zap.New(core, zap.ErrorOutput(zapcore.AddSync(io.Discard))) // It would complain to the stream that is stuck.
	for _, warning := range cfg.Warnings {
		log.Warn(warning)
	}
	return log
}

func isTerminal(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
