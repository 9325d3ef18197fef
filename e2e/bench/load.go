package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

const perNamespace = 100

// app is one file of the load: four objects.
const app = `apiVersion: apps/v1
kind: Deployment
metadata:
  name: $NAME
  namespace: $NS
spec:
  replicas: 2
  selector:
    matchLabels:
      app: $NAME
  template:
    metadata:
      labels:
        app: $NAME
    spec:
      serviceAccountName: $NAME
      containers:
      - name: app
        image: shop:1
        ports:
        - containerPort: 8080
        envFrom:
        - configMapRef:
            name: $NAME
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
---
apiVersion: v1
kind: Service
metadata:
  name: $NAME
  namespace: $NS
spec:
  selector:
    app: $NAME
  ports:
  - port: 80
    targetPort: 8080
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: $NAME
  namespace: $NS
data:
  version: "$VERSION"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: $NAME
  namespace: $NS
`

// placeOf returns the namespace and name of the nth app.
func placeOf(n int) (namespace, name string) {
	return fmt.Sprintf("ns-%03d", n*4/perNamespace), fmt.Sprintf("app-%d", n)
}

func appFile(n, version int) (name, content string) {
	namespace, name := placeOf(n)
	return namespace + "/" + name + ".yaml", strings.NewReplacer("$NS", namespace, "$NAME", name, "$VERSION", fmt.Sprint(version)).Replace(app)
}

func load() map[string]string {
	files := map[string]string{}
	for n := range *objects / 4 {
		namespace, _ := placeOf(n)
		files[namespace+"/0-namespace.yaml"] = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: " + namespace + "\n"
		name, content := appFile(n, 0)
		files[name] = content
	}
	return files
}

// publish makes a packed repository of files, as a Git host has it.
func (b *bench) publish(files map[string]string) {
	b.repository = must(rig.NewRepository(must(os.MkdirTemp(b.dir, "repository"))))
	must(b.repository.Commit(files))
	must(b.repository.Git("repack", "-a", "-d", "--quiet"))
}

// delay forwards TCP connections to target, and holds every byte back for oneWay in each direction.
func delay(target string, oneWay time.Duration) (address string, stop func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far := must(net.Dial("tcp", target))
			go forward(near, far, oneWay)
			go forward(far, near, oneWay)
		}
	}()
	return listener.Addr().String(), func() { check(listener.Close()) }
}

func forward(from io.Reader, to io.WriteCloser, oneWay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	line := make(chan packet, 4096)
	defer close(line)
	go func() {
		defer to.Close()
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // The reader in the other direction notices a closed connection.
		}
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		line <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(oneWay)}
	}
}
