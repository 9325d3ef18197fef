package gotk

import (
	"slices"
	"testing"
)

func TestControllerReadsItsFlags(t *testing.T) {
	c := NewController("registry.example.com:5000/kustomize-controller:v1.8.5@sha256:00", []string{
		"--override-manager=a", "--override-manager", "b", "--no-remote-bases", "--no-cross-namespace-refs=false",
		"--feature-gates=A=true,B=false", "--feature-gates", "A=false",
	})
	if !slices.Equal(c.Values("override-manager"), []string{"a", "b"}) || c.Value("override") != "" {
		t.Error("values: ", c.Values("override-manager"))
	}
	if !c.Has("no-remote-bases") || c.Has("no-cross-namespace-refs") || c.Has("absent") {
		t.Error("a switch is misread")
	}
	if c.Gate("A", true) || c.Gate("B", true) || !c.Gate("C", true) {
		t.Error("a gate is misread")
	}
	if !c.IsBefore(9) || c.IsBefore(8) || NewController("kustomize-controller:latest", nil).IsBefore(9) {
		t.Error("the version is misread")
	}
}
