package rig

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	maxUsers    = 2000
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: Metadata, userGroups: [audited]}
- {level: None}
`
)

// Plane is an etcd and a kube-apiserver. It has no nodes, and no controllers unless they are started.
type Plane struct {
	Dir string
	// Admin's requests are not audited.
	Admin *rest.Config

	flags                        []string
	secret, etcdURL              string
	etcd, apiServer, controllers *Process
	users                        atomic.Int64
	audit                        auditLog
}

// StartPlane returns once the API server, which gets these flags too, is ready.
func StartPlane(flags ...string) (plane *Plane, err error) {
	dir, err := os.MkdirTemp("", "plane-")
	if err != nil {
		return nil, err
	}
	p := &Plane{Dir: dir, flags: flags, secret: rand.Text(), audit: auditLog{path: filepath.Join(dir, "audit.log")}}
	defer func() {
		if err != nil {
			p.Stop()
		}
	}()
	for _, step := range []func() error{p.writeFiles, p.startEtcd, p.StartAPIServer} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Plane) writeFiles() error {
	address, addressErr := FreeAddress()
	certificate, key, certErr := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	signingKey, keyErr := keyutil.MakeEllipticPrivateKeyPEM()
	if err := errors.Join(addressErr, certErr, keyErr); err != nil {
		return err
	}
	p.Admin = &rest.Config{Host: "https://" + address, BearerToken: p.secret, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}, WarningHandler: rest.NoWarnings{}}
	var tokens strings.Builder
	fmt.Fprintf(&tokens, "%s,admin,admin,system:masters\n", p.secret)
	for i := 1; i <= maxUsers; i++ {
		fmt.Fprintf(&tokens, "%s-%d,user-%[2]d,user-%[2]d,\"system:masters,audited\"\n", p.secret, i)
	}
	return WriteFiles(p.Dir, map[string]string{
		"tls.crt": string(certificate), "tls.key": string(key), "signing.key": string(signingKey), "tokens.csv": tokens.String(), "audit.yaml": auditPolicy,
	})
}

func (p *Plane) startEtcd() error {
	program, programErr := Asset("etcd")
	client, clientErr := FreeAddress()
	peer, err := FreeAddress()
	if err := errors.Join(programErr, clientErr, err); err != nil {
		return err
	}
	p.etcdURL = "http://" + client
	p.etcd, err = Start(exec.Command(program, "--data-dir", filepath.Join(p.Dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls", p.etcdURL, "--advertise-client-urls", p.etcdURL, "--listen-peer-urls", "http://"+peer,
		"--initial-advertise-peer-urls", "http://"+peer, "--initial-cluster", "default=http://"+peer), filepath.Join(p.Dir, "etcd.log"))
	if err != nil {
		return err
	}
	return p.etcd.Await(func() bool { return Answers(http.DefaultClient, p.etcdURL+"/health") })
}

// BackUp writes a snapshot of etcd to file.
func (p *Plane) BackUp(etcdctl, file string) error {
	_, err := Run(exec.Command(etcdctl, "--endpoints", p.etcdURL, "snapshot", "save", file))
	return err
}

// Restore stops both servers, and starts them on the snapshot in file.
func (p *Plane) Restore(etcdctl, file string) error {
	p.apiServer.Kill()
	p.etcd.Kill()
	data := filepath.Join(p.Dir, "etcd")
	if err := os.RemoveAll(data); err != nil {
		return err
	}
	if _, err := Run(exec.Command(etcdctl, "snapshot", "restore", file, "--data-dir", data)); err != nil {
		return err
	}
	if err := p.startEtcd(); err != nil {
		return err
	}
	return p.StartAPIServer()
}

// StartAPIServer starts the API server, at the same address as before.
func (p *Plane) StartAPIServer() error {
	program, err := Asset("kube-apiserver")
	if err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(strings.TrimPrefix(p.Admin.Host, "https://"))
	command := exec.Command(program, "--etcd-servers="+p.etcdURL, "--bind-address=127.0.0.1", "--secure-port="+port,
		// With these three, a webhook's Service can never lead off the machine.
		"--service-cluster-ip-range=127.64.0.0/16", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--cert-dir=.", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
		"--service-account-issuer=https://127.0.0.1", "--service-account-key-file=signing.key", "--service-account-signing-key-file=signing.key",
		"--audit-policy-file=audit.yaml", "--audit-log-path=audit.log", "--audit-log-maxsize=10000", "--allow-privileged")
	command.Args = append(command.Args, p.flags...)
	command.Dir = p.Dir
	if p.apiServer, err = Start(command, filepath.Join(p.Dir, "kube-apiserver.log")); err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(p.Admin)
	if err != nil {
		return err
	}
	client.Timeout = 5 * time.Second
	return p.apiServer.Await(func() bool {
		return Answers(client, p.Admin.Host+"/readyz") && Answers(client, p.Admin.Host+"/api/v1/namespaces/default")
	})
}

// StartControllers starts kube-controller-manager with just these controllers, and no port of its own.
func (p *Plane) StartControllers(program string, controllers ...string) (err error) {
	kubeconfig := filepath.Join(p.Dir, "controllers.kubeconfig")
	if err := WriteKubeconfig(kubeconfig, p.Admin, "default"); err != nil {
		return err
	}
	command := exec.Command(program, "--kubeconfig="+kubeconfig, "--secure-port=0", "--leader-elect=false", "--controllers="+strings.Join(controllers, ","))
	p.controllers, err = Start(command, filepath.Join(p.Dir, "kube-controller-manager.log"))
	return err
}

// Answers reports whether a GET of url succeeds.
func Answers(client *http.Client, url string) bool {
	response, err := client.Get(url)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// KillAPIServer ends the API server without warning.
func (p *Plane) KillAPIServer() { p.apiServer.Kill() }

// PIDs returns those of kube-apiserver and etcd.
func (p *Plane) PIDs() []int { return []int{p.apiServer.PID(), p.etcd.PID()} }

// Stop ends both servers and removes their files.
func (p *Plane) Stop() {
	p.controllers.Kill()
	p.apiServer.Kill()
	p.etcd.Kill()
	_ = os.RemoveAll(p.Dir) // It is a temporary folder.
}

// User is a cluster-admin whose requests the audit log tells from all others.
type User struct {
	Name   string
	Config *rest.Config
}

// NewUser returns a user that nobody else has.
func (p *Plane) NewUser() User {
	n := p.users.Add(1)
	config := rest.CopyConfig(p.Admin)
	config.BearerToken = fmt.Sprintf("%s-%d", p.secret, n)
	return User{Name: fmt.Sprintf("user-%d", n), Config: config}
}

// WriteKubeconfig writes config to path.
func WriteKubeconfig(path string, config *rest.Config, namespace string) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"rig": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"rig": {Token: config.BearerToken, TokenFile: config.BearerTokenFile}},
		Contexts:       map[string]*clientcmdapi.Context{"rig": {Cluster: "rig", AuthInfo: "rig", Namespace: namespace}},
		CurrentContext: "rig",
	}, path)
}
